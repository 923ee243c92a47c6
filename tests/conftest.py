import http.server
import os
import threading
from pathlib import Path

import published
import pytest
import torch
from hypothesis import settings

from powernorm_fairseq.data_prep import synthetic
from powernorm_fairseq.experiments.planning import plan
from powernorm_fairseq.experiments.planning.request import parse_request
from powernorm_fairseq.models.placements import PLACEMENTS
from powernorm_fairseq.norms import NORMS

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

if os.environ.get("PYTEST_XDIST_WORKER"):
    torch.set_num_threads(1)  # the workers share the cores


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture
def reference_data():
    """Third-party corpora and traces are not part of the project. Tests that need them skip without."""

    def find(name):
        root = os.environ.get("POWERNORM_REFERENCE_DATA")
        if not root or not Path(root, name).exists():
            pytest.skip(f"set POWERNORM_REFERENCE_DATA to a folder that has {name}")
        return Path(root, name)

    return find


@pytest.fixture
def restored_names():
    """Whatever a test registers is gone afterwards."""
    before = [(table, dict(table)) for table in (NORMS, PLACEMENTS)]
    yield
    for table, names in before:
        table.clear()
        table.update(names)
        for listener in table.listeners:
            listener()


@pytest.fixture(scope="session")
def small_corpus(tmp_path_factory):
    """A little of the built-in data, as a user's own files. The held-out sizes are no multiples of 8."""
    folder = tmp_path_factory.mktemp("text")
    synthetic.write_translation(folder)
    for split, count in {"train": 150, "valid": 21, "test": 27}.items():
        for language in synthetic.LANGUAGES:
            path = folder / f"{split}.{language}"
            path.write_text("".join(path.read_text().splitlines(keepends=True)[:count]))
        (folder / f"{split}.txt").write_text((folder / f"{split}.tgt").read_text())
    return folder


def _prepared(corpus, keys, tmp_path_factory):
    keys = [*keys, "data.subwords=120", f"out={tmp_path_factory.mktemp(corpus)}"]
    return plan.prepare_data(parse_request(corpus, keys)).folder


@pytest.fixture(scope="session")
def pairs(small_corpus, tmp_path_factory):
    """A translation data-bin."""
    return _prepared("translation", [f"raw={small_corpus}", "source=src", "target=tgt"], tmp_path_factory)


@pytest.fixture(scope="session")
def text(small_corpus, tmp_path_factory):
    """A language-model data-bin."""
    return _prepared("lm", [f"raw={small_corpus}"], tmp_path_factory)


@pytest.fixture
def server(small_corpus, monkeypatch):
    """Serves stand-ins for the published corpora on loopback. `server.files` can be changed."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            content = self.server.files[self.path[1:]]
            self.send_response(200)
            self.send_header("Content-Length", str(len(content) + self.server.missing_bytes))
            self.end_headers()
            self.wfile.write(content)

        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.missing_bytes = published.archives(small_corpus), 0
        published.point_at(f"http://127.0.0.1:{server.server_port}", server.files, monkeypatch)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server
        server.shutdown()
