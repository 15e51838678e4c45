"""The network that is trained: summed embeddings of each piece, then a bidirectional LSTM."""

import numpy as np
import torch
from torch import nn

from promptmix.segmenter.model import LABEL_COUNT

EMBEDDING, WIDTH, LAYERS = 64, 64, 2
_DROPOUT = 0.25


class Network(nn.Module):
    """Also predicts parts of speech and relations. That teaches it where a clause can end."""

    def __init__(self, rows: int, parts_of_speech: int, relations: int) -> None:
        super().__init__()
        self.embeddings = nn.Embedding(rows, EMBEDDING, padding_idx=0)
        with torch.no_grad():
            self.embeddings.weight *= 0.1
        self.layers = nn.ModuleList(
            nn.LSTM(2 * WIDTH if n else EMBEDDING, WIDTH, bidirectional=True) for n in range(LAYERS)
        )
        self.label = nn.Linear(2 * WIDTH, LABEL_COUNT)
        self.part_of_speech = nn.Linear(2 * WIDTH, parts_of_speech)
        self.relation = nn.Linear(2 * WIDTH, relations)

    def forward(self, rows: torch.Tensor) -> tuple[torch.Tensor, ...]:
        """From [steps, batch, keys] to the three kinds of scores."""
        summed = nn.functional.embedding_bag(
            rows.flatten(0, 1), self.embeddings.weight, mode="sum", padding_idx=0
        )
        states = [self._drop(summed.unflatten(0, rows.shape[:2]))]
        for layer in self.layers:
            states.append(self._drop(layer(states[-1])[0]))
        return self.label(states[-1]), self.part_of_speech(states[1]), self.relation(states[-1])

    def _drop(self, states: torch.Tensor) -> torch.Tensor:
        # One mask for all steps of a sequence.
        return states * nn.functional.dropout(torch.ones_like(states[0]), _DROPOUT, self.training)

    def onnx_weights(self) -> dict[str, np.ndarray]:
        weights = {
            "embeddings": self.embeddings.weight,
            "label_weights": self.label.weight.T,
            "label_biases": self.label.bias,
        }
        for n, layer in enumerate(self.layers):
            weights[f"input_weights{n}"] = _gates(layer, "weight_ih")
            weights[f"state_weights{n}"] = _gates(layer, "weight_hh")
            weights[f"biases{n}"] = torch.hstack([_gates(layer, b) for b in ("bias_ih", "bias_hh")])
        return {name: tensor.detach().numpy() for name, tensor in weights.items()}


def _gates(layer: nn.LSTM, name: str) -> torch.Tensor:
    """Both directions, with the gates in the order of ONNX: input, output, forget, cell."""
    both = torch.stack([getattr(layer, f"{name}_l0{suffix}") for suffix in ("", "_reverse")])
    return both.unflatten(1, (4, WIDTH))[:, [0, 3, 1, 2]].flatten(1, 2)
