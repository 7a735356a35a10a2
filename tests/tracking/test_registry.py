"""From one command to a registered version, and a real server that answers with it."""

import os
import socket
import sys
from pathlib import Path

import mlflow
import numpy
import psutil
import pytest
import requests
from sentence_transformers import SentenceTransformer

from tests.support.project import wait_until
from tests.support.store import client
from tests.support.tiny_models import encoder, sentences


@pytest.fixture
def search(project):
    model = encoder(project.path / "model", "mean_tokens")
    project.write("texts.txt", "\n".join(sentences(30)))
    named = "best", "model=hf", f"model.name={model}", "model.pretrained=true", "model.dataset=texts.txt"
    return lambda *overrides: project.sweep(*named, "tracking=mlflow", *overrides)


@pytest.mark.parametrize(
    ("overrides", "refusal"),
    [
        (["tracking.register=a/b", "tracking=mlflow", "model.weights=DEFAULT"], "cannot name a registered model"),
        (["tracking.register=net", "model.weights=DEFAULT"], "Leave out tracking=none"),
        (["tracking.register=net", "tracking=mlflow"], "needs real weights. Add model.weights=DEFAULT"),
    ],
)
def test_what_could_not_be_registered_is_refused_before_the_search(project, overrides, refusal):
    done = project.sweep("best", "model=resnet18", *overrides)

    assert (done.status, refusal in done.said, done.folder.exists()) == (1, True, False), done.said


@pytest.mark.extended
def test_the_registered_version_encodes_as_the_library_does_also_behind_a_server(project, search, monkeypatch):
    done = search("mode=eager", "requires_grad=no_grad", "threads=1", "attention=sdpa", "tracking.register=encoder")
    store, texts = client(project), sentences(50)[35:]
    wanted = SentenceTransformer(str(project.path / "model")).encode(texts)
    assert (done.status, "Model models:/encoder/1" in done.said) == (0, True), done.said

    monkeypatch.setenv("MLFLOW_TRACKING_URI", store.tracking_uri)
    assert numpy.allclose(mlflow.pyfunc.load_model("models:/encoder/1").predict(texts), wanted, atol=1e-4)
    assert store.get_model_version("encoder", "1").tags["speedup"] == "1"
    assert numpy.allclose(served("models:/encoder/1", {"inputs": texts}), wanted, atol=1e-4)


@pytest.mark.extended
def test_nothing_is_uploaded_until_sync_is_asked_to_and_then_only_the_searchs_own_files(project, search):
    done = search("mode=eager", "requires_grad=no_grad", "threads=1", "attention=sdpa")
    artifacts = project.path / "mlartifacts"
    assert not [*artifacts.rglob("tokenizer.json")]
    (done.folder / "best/.env").write_text("TOKEN=made-up")

    for _ in range(2):
        assert "models:/later/1" in project.run("sync", done.folder, "--register", "later").said
    assert [*artifacts.rglob("tokenizer.json")] and not [*artifacts.rglob(".env")]

    (done.folder / "best/tokenizer.json").write_text("{}")
    assert "is not the file that was tried" in project.run("sync", done.folder, "--register", "other").said


def served(model, request):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "mlflow", "models", "serve", "-m", model, "--env-manager=local", f"--port={port}"]
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    with psutil.Popen([*command, "--host=127.0.0.1"], env=os.environ | {"PATH": path}) as server:
        try:
            wait_until(lambda: listens(port))
            return requests.post(f"http://127.0.0.1:{port}/invocations", json=request, timeout=60).json()["predictions"]
        finally:
            for process in *server.children(recursive=True), server:
                process.kill()


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
