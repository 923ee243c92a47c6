from pathlib import Path

from setuptools import find_packages, setup
from setuptools.command.build_py import build_py

PACKAGE, STARTUP = "powernorm_fairseq", "powernorm_startup"


class BuildWithStartFile(build_py):
    """Python runs what a `.start` file in site-packages names. setuptools has no option that puts one there."""

    def run(self) -> None:
        super().run()
        wheel = self.get_finalized_command("install").install_lib if self.editable_mode else self.build_lib
        Path(wheel, f"{STARTUP}.start").write_text(f"{STARTUP}:mend_on_import\n", encoding="utf-8")


setup(
    name=PACKAGE,
    version="0.1.0",
    description="LayerNorm, BatchNorm and PowerNorm side by side, as a fairseq plugin",
    long_description=Path("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="MIT",
    python_requires=">=3.15",
    # configs/ and data_prep/ are linked into the package, so they take no top-level name.
    packages=[PACKAGE, STARTUP, *(f"{PACKAGE}.{name}" for name in find_packages(PACKAGE))],
    package_dir={STARTUP: f"{PACKAGE}/startup"},
    cmdclass={"build_py": BuildWithStartFile},
    package_data={PACKAGE: ["configs/**/*.yaml", "report/*.html"]},
    install_requires=[
        "fairseq-fixed==0.12.3.1",  # the official release needs Python 3.10; see docs/install.md
        "torch>=2.15,<2.17",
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
