"""What a load balancer sees."""

import json
import os
import subprocess
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import Request, urlopen

from conftest import serving


def status(request):
    try:
        with urlopen(request) as response:
            response.read()
            return response.status
    except HTTPError as error:
        return error.code


def test_a_server_whose_rpc_worker_has_died_is_unhealthy():
    command = [Path(os.environ["GGML_SERVE"]).with_name("rpc-worker"), "--device", "cpu", "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as worker:
        try:
            device = next(line for line in worker.stderr if " as rpc:" in line).split()[-1]
            with serving("--device", device, key=None) as url:
                body = json.dumps({"input": "Hi.", "stream": False}).encode()
                speech = Request(f"{url}/v1/audio/speech", body, {"Content-Type": "application/json"})
                assert [status(speech), status(f"{url}/health")] == [200, 200]
                worker.kill()
                worker.wait()
                assert [status(speech), status(f"{url}/health")] == [500, 503]
        finally:
            worker.kill()
