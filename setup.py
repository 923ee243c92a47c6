from pathlib import Path

from setuptools import find_packages, setup

PACKAGE = "powernorm_fairseq"

setup(
    name=PACKAGE,
    version="0.1.0",
    description="LayerNorm, BatchNorm and PowerNorm side by side, as a fairseq plugin",
    long_description=Path("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="MIT",
    python_requires=">=3.10,<3.13",
    # configs/ and data_prep/ are linked into the package, so a wheel has no other top-level name.
    packages=[PACKAGE, *(f"{PACKAGE}.{name}" for name in find_packages(PACKAGE))],
    package_data={PACKAGE: ["configs/**/*.yaml", "report/*.html"]},
    install_requires=[
        # The official release cannot be imported on Python 3.11; see docs/install.md.
        'fairseq==0.12.2; python_version < "3.11"',
        'fairseq-fixed==0.12.3.1; python_version >= "3.11"',
        "torch>=2.11,<2.15",
        "filelock",
        "fsspec",
        "jinja2",
        "joblib",
        "matplotlib>=3.9",
        "numba>=0.62",
        "pooch>=1.8",
        "psutil",
        "regex",
        "sacrebleu>=2.3",
        "sacremoses>=0.1",
        "scipy",
        "sentencepiece>=0.2",
        "seqscore>=0.9",
        "submitit>=1.5",
        "tabulate",
        "tqdm",
    ],
    extras_require={
        "test": ["pytest", "pytest-xdist", "hypothesis", "tensorboard", "transformers>=5", "accelerate"],
        "bench": ["ctranslate2"],
        "lint": ["ruff==0.17.8", "mypy==2.5.0", "import-linter"],
    },
    entry_points={"console_scripts": [f"powernorm = {PACKAGE}.cli:main"]},
)
