from setuptools import find_packages, setup

setup(
    name="promptmix",
    version="0.1.0",
    python_requires=">=3.11",
    package_dir={"promptmix": "tasks", "promptmix.data": "data"},
    packages=["promptmix", "promptmix.data", *(f"promptmix.{p}" for p in find_packages("tasks"))],
    entry_points={"console_scripts": ["promptmix = promptmix.cli.app:main"]},
)
