"""`khop serve`, as a real process on a free local port."""

import contextlib
import http.client
import json
import multiprocessing
import os
import random
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import khop
from imported import edges_of
from khop._data import verify_stored
from khop.cli import main
from served import COUNT, Server, assert_same, links, people, train

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def stored():
    return {path.name: path.read_bytes() for path in Path("data").iterdir()}


def rows(frame):
    return json.loads(frame.to_json(orient="records"))


def test_plain_http_and_tritons_client_get_the_predictions():
    import tritonclient.http as triton

    train("residual")
    expected = khop.predict("run", nodes=["p3", "p1"])
    with Server() as server, triton.InferenceServerClient(f"127.0.0.1:{server.port}") as client:
        assert_same(server.call("/predict", {"ids": ["p3", "p1"]})[1]["predictions"], expected)
        assert client.is_server_live()
        assert client.is_server_ready()
        assert client.is_model_ready("run")
        assert not client.is_model_ready("other")
        assert client.get_server_metadata()["version"] == khop.__version__
        assert client.get_model_metadata("khop")["inputs"][0]["name"] == "ids"
        for is_binary in (True, False):
            ids = triton.InferInput("ids", [2], "BYTES")
            ids.set_data_from_numpy(np.array(["p3", "p1"], dtype=object), binary_data=is_binary)
            result = client.infer("run", [ids])
            assert_same({name: result.as_numpy(name) for name in expected}, expected)
        with pytest.raises(triton.InferenceServerException, match="no output 'score'"):
            client.infer("run", [ids], outputs=[triton.InferRequestedOutput("score")])
        assert server.call("/append", {"edges": rows(links(1))})[0] == 403
        assert (
            'khop_requests_total{route="/predict",status="200"} 1.0' in server.call("/metrics")[1]
        )

        khop.fit("data", "run", hidden=12, epochs=1, seed=1)
        client.load_model("run")
        found = server.call("/predict", {"ids": ["p3"]})[1]["predictions"]
        assert_same(found, khop.predict("run", nodes=["p3"]))
        khop.fit("data", "run", hidden=4, epochs=1, seed=2)
        server.process.send_signal(signal.SIGHUP)
        assert server.process.stdout.readline() == "Loaded the run again\n"
        found = server.call("/predict", {"ids": ["p3"]})[1]["predictions"]
        assert_same(found, khop.predict("run", nodes=["p3"]))


NODE = rows(people([COUNT]))[0]
REFUSED = [
    ("/predict", b"{", {}, 400, "not JSON"),
    ("/predict", b"[" * 100_000, {}, 400, "not JSON"),
    ("/predict", [1], {}, 400, "object"),
    ("/predict", {"id": ["p1"]}, {}, 400, "unknown field 'id'"),
    ("/predict", {"ids": ["p1", "q"]}, {}, 400, "'q'"),
    ("/predict", {"ids": ["\ud800"]}, {}, 400, "no node"),
    ("/predict", {"ids": [None]}, {}, 400, "integer or text"),
    ("/predict", {"ids": ["p1"] * 10_001}, {}, 400, "10,000"),
    ("/predict", b"{}", {"Content-Length": str(2**30)}, 413, "limit"),
    ("/predict", {"ids": ["p1"]}, {"Content-Type": "text/plain"}, 415, "Content-Type"),
    ("/append", {"nodes": [NODE]}, {"Content-Type": None}, 415, "Content-Type"),
    ("/append", {"nodes": [NODE]}, {"Host": "localhost.example.com"}, 403, "Host"),
    ("/metrics", None, {"Host": "example.com:80"}, 403, "Host"),
    ("/v2/repository/models/run/load", b"", {"Origin": "null"}, 403, "web pages"),
    (
        "/v2/models/run/infer",
        {"inputs": [{"name": "x", "shape": [], "datatype": "FP32"}]},
        {},
        400,
        "'x'",
    ),
    ("/append", {}, {}, 400, "nothing to append"),
    ("/append", {"nodes": [NODE, NODE]}, {}, 400, "earlier node"),
    ("/append", {"nodes": [NODE | {"age": "old"}]}, {}, 400, "age='old'"),
    ("/append", {"nodes": [NODE | {"age": {}}]}, {}, 400, "'age' holds an object"),
    ("/append", {"nodes": [NODE | {"id": "\ud800"}]}, {}, 400, ""),
    ("/append", {"nodes": [NODE], "edges": [{"source": "p1", "target": "q"}]}, {}, 400, "'q'"),
    ("/append", {"edges": [["p1", "p2"]]}, {}, 400, "an object for each row"),
    ("/predict", None, {}, 405, "Not Allowed"),
    ("/nothing", None, {}, 404, "Not Found"),
]


def test_bad_requests_are_refused_by_cause_and_change_nothing():
    train("residual")
    before = stored()
    with Server("--writable") as server:
        for path, body, headers, status, cause in REFUSED:
            found, reply = server.call(path, body, headers)
            assert (found, cause in reply["error"]) == (status, True), (path, reply)
        assert stored() == before
        edge = {"source": "p1", "target": NODE["id"]}
        assert server.call("/append", {"nodes": [NODE], "edges": [edge]})[0] == 200
        found = server.call("/predict", {"ids": [NODE["id"]]})[1]["predictions"]
        assert_same(found, khop.predict("run", nodes=[NODE["id"]]))


def test_a_token_is_needed_beyond_this_machine_and_then_for_all_but_the_probes(capsys, monkeypatch):
    monkeypatch.delenv("KHOP_TOKEN", raising=False)
    assert main(["serve", "run", "--host", "0.0.0.0"]) == 1
    assert "KHOP_TOKEN" in capsys.readouterr().err
    train("links")
    with Server(env={"KHOP_TOKEN": "sesame"}) as server:
        asked = {"ids": ["p1"], "top_k": 2}
        for given in (None, "Bearer sesam", "Basic sesame", "Bearer \xe9"):
            assert server.call("/predict", asked, {"Authorization": given})[0] == 401
        assert [server.call(path)[0] for path in ("/metrics", "/v2/health/ready")] == [401, 200]
        _, reply = server.call("/predict", asked, {"Authorization": "Bearer sesame", "Host": "api"})
        assert_same(reply["predictions"], khop.predict("run", nodes=["p1"], top_k=2))


def test_a_full_queue_answers_503_and_sigterm_lets_a_request_finish():
    train("timed links")
    with Server("--queue", "1") as server, ThreadPoolExecutor(8) as pool:
        slow = {"pairs": [["p1", "p2"]] * 3000}
        assert {status for status, _ in pool.map(server.call, ["/predict"] * 8, [slow] * 8)} == {
            200,
            503,
        }
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", server.port)) as link:
            body = json.dumps(slow).encode()
            link.request(
                "POST",
                "/predict",
                body[:9],
                {"Content-Type": "application/json", "Content-Length": len(body)},
            )
            server.call("/v2/health/ready")  # by now it has read the start of the other
            server.process.terminate()
            time.sleep(0.5)
            link.send(body[9:])
            assert len(json.load(link.getresponse())["predictions"]) == 3000
        assert server.process.wait(30) == 0


def serve_on(port, folder):
    os.chdir(folder)
    main(["serve", "run", "--writable", "--port", str(port)])


def test_a_server_that_is_killed_during_appends_keeps_each_acknowledged_one_whole():
    """Append i has a node, and 150 edges to it, so every seventh or so is followed by a fold."""
    train("residual")
    starts = multiprocessing.get_context("forkserver")  # which loads khop once for all
    starts.set_forkserver_preload(
        ["khop.cli", "khop._serving.http", "duckdb", "pandas", "test_serve"]
    )
    server, chance, acknowledged, number = Server.__new__(Server), random.Random(0), [], COUNT

    def append():
        nonlocal number
        number += 1
        edges = [{"source": f"p{i % COUNT}", "target": f"p{number}"} for i in range(150)]
        assert server.call("/append", {"nodes": rows(people([number])), "edges": edges})[0] == 200
        acknowledged.append(f"p{number}")

    def keep_appending():
        with contextlib.suppress(OSError, http.client.HTTPException):
            while True:
                append()

    for _ in range(25):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            server.port = probe.getsockname()[1]
        process = starts.Process(target=serve_on, args=(server.port, os.getcwd()))
        process.start()
        try:
            while process.is_alive():
                with contextlib.suppress(ConnectionRefusedError):
                    append()
                    break
                time.sleep(0.05)
            with ThreadPoolExecutor(1) as pool:
                appending = pool.submit(keep_appending)
                time.sleep(chance.uniform(0, 0.4))
                process.kill()
                appending.result()
        finally:
            process.kill()
            process.join()
        data = khop.open("data")
        assert verify_stored(Path("data"))
        added = data.ids[COUNT:].tolist()
        assert set(acknowledged) <= set(added)
        assert [target for _, target in edges_of(data)[150:]] == np.repeat(added, 150).tolist()
        assert data.nodes["x"][COUNT:, 0].tolist() == [int(i[1:]) * 7 % 31 for i in added]
    assert len(acknowledged) >= 25
