from pathlib import Path

from setuptools import find_packages, setup

README = Path(__file__).with_name("README.md")

setup(
    name="promptmix",
    version="0.4.0",
    description="Prompted multitask training: one sheet of datasets in, seqio mixtures out",
    long_description=README.read_text(encoding="utf-8") if README.exists() else "",
    long_description_content_type="text/markdown",
    license_expression="Apache-2.0 AND CC-BY-SA-4.0",  # The latter for the segmenter model.
    python_requires=">=3.11",
    package_dir={"promptmix": "tasks", "promptmix.data": "data"},
    packages=["promptmix", "promptmix.data", *(f"promptmix.{p}" for p in find_packages("tasks"))],
    package_data={"promptmix": ["py.typed"], "promptmix.data": ["**/*"]},
    exclude_package_data={"promptmix.data": ["*.pyc"]},
    include_package_data=False,
    # constraints.txt has the exact versions that the tests run on.
    install_requires=[
        "datasets>=5.1",  # The first that admits huggingface_hub 2.
        "defusedxml>=0.7",  # With it, openpyxl refuses XML entities that expand.
        "editdistance>=0.8",
        "filelock>=4.7",
        "google-crc32c>=1.5",
        "huggingface_hub>=2.1.1",  # The first that retries the first page of a listing of files.
        "jinja2>=3.1.6",  # Earlier sandboxes can be escaped.
        "math-verify>=0.9",
        "msgspec>=0.21",
        "numpy>=1.26",
        "openpyxl>=3.1",
        "pandas>=2",
        "pip>=23.2",  # It fetches the templates, in environments made by uv too.
        "platformdirs>=4",
        "protobuf>=4.21.6",
        "pyarrow>=24",
        "pyyaml>=6.0.1",
        "regex>=2025.10.22",
        "rensa>=0.5",
        "rich>=13.7",  # Before it, chop_cells reverses a line.
        "rouge-score>=0.1.2",
        "sacrebleu>=2.4",
        "scipy>=1.11",
        # 0.2.3 also breaks `import seqio` beside protobuf 6.
        "sentencepiece>=0.2.1,<0.2.2",  # Our fast/viterbi.py rounds as this one does.
        "seqio>=0.0.20",
        "t5>=0.9.4",
        "tensorflow>=2.15",
        "tomlkit>=0.13",
        "typer>=0.19",  # The first that reads Literal.
        "xxhash>=3",
    ],
    extras_require={
        "beam": ["apache-beam>=2.76"],  # The first that admits our pyarrow.
        "models": ["fastokens>=0.3.5", "transformers>=5.21"],  # A model's tokens, without PyTorch.
        "onnx": ["onnxruntime>=1.20", "tokenizers>=0.20"],  # To judge rephrased rows in `check`.
        "report": ["matplotlib>=3.8"],
        "segmenter": ["onnxruntime>=1.20"],
        "served": ["fastokens>=0.3.5", "openai>=1.55", "transformers>=5.21"],
        "speech": [
            "anyascii>=0.3",
            "inflect>=7",
            "soundfile>=0.12",  # The first whose wheels read MP3.
            "soxr>=0.5",
        ],
        "torch": [
            "accelerate>=1.1",
            "fastokens>=0.3.5",
            "peft>=0.22",
            "tensorboard>=2.15",
            "torch>=2.7",  # For current_accelerator(check_available=True).
            "transformers>=5.21",  # Before it, Gemma 2's attention is not soft-capped.
        ],
        "dev": [
            "boto3",
            "build",
            "flask-cors",  # All that moto's S3 server needs of its large `server` extra.
            "gguf",
            "grain",
            "hypothesis",
            "import-linter>=2.18",
            "jiwer>=4",
            "markdown-it-py",
            "moto>=5",
            "mypy",
            "onnx>=1.17",
            "pysbd",
            "pytest",
            "pytest-xdist",
            "ruff",
            "scikit-learn",
            "setuptools>=77",
            "trl>=1.20",
            "types-PyYAML",
        ],
    },
    entry_points={
        "console_scripts": [
            "promptmix = promptmix.cli.app:main",
            "promptmix-t5 = promptmix.registry.t5_launcher:main",
        ]
    },
)
