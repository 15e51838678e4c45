import pytest

PETS = {
    "train": [{"text": f"pet {number}", "label": number % 2} for number in range(10)],
    "validation": [{"text": f"pet {number}", "label": number % 2} for number in range(10, 16)],
}


@pytest.fixture
def pets():
    return {"pets": PETS}


@pytest.fixture
def arguments(write_experiment, pets, tiny_t5, tmp_path):
    """Of a short run in `tmp_path / out`. Of an option given twice, the last counts."""
    sheet = write_experiment(rows=pets)

    def build(out, steps, *more):
        sizes = ["--batch-size", 4, "--inputs-length", 24, "--targets-length", 12]
        run = ["--model", tiny_t5, "--out", tmp_path / out, "--steps", steps]
        return [str(word) for word in ("train", "train", "-e", sheet, *run, *sizes, *more)]

    return build


@pytest.fixture
def causal_arguments(write_experiment, pets, tiny_chat, tmp_path):
    sheet = write_experiment(rows=pets)

    def build(out, steps, *more):
        run = ["--model", tiny_chat, "--out", tmp_path / out, "--steps", steps]
        sizes = ["--batch-size", 4, "--length", 64]
        return [str(word) for word in ("train", "train", "-e", sheet, *run, *sizes, *more)]

    return build


@pytest.fixture
def train(cli, arguments):
    return lambda *more: cli(*arguments(*more), "--json")


@pytest.fixture
def weights(tmp_path):
    from safetensors.torch import load_file

    return lambda out: load_file(tmp_path / out / "model.safetensors")


@pytest.fixture
def scalars(tmp_path):
    """A run's values of one tag by step, as TensorBoard shows them."""
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    def read(out, tag):
        events = EventAccumulator(str(tmp_path / out / "tensorboard")).Reload()
        return [(event.step, event.value) for event in events.Scalars(tag)]

    return read
