"""The fixtures of all Python tests. The helper modules are in support/, which is on pytest's pythonpath.

The fixtures below each give a function that starts a job as real processes:
- `deploy` runs a test's own functions as the trainers, without TLS.
- `deploy_securely` does the same with kits and secure aggregation.
- `make_hub` runs the built-in trainer with kits and TLS.
- `relayed` runs the built-in trainer behind relays that the test can silence or slow down.
- `federate` runs a broker and an agent at each site, for jobs that name a program.
"""

import os
from contextlib import ExitStack, closing

import pytest
import torch
import torch._dynamo  # Optimisers import it on first use, which takes seconds in each trainer.

import gpu
from deployment import Deployment
from factories import factory
from federation import Federation
from hub import Hub
from relays import RelayedJob
from secure import SecureDeployment

torch.set_num_threads(1)
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
for name in [name for name in os.environ if name.startswith("FEDRING_")]:
    del os.environ[name]


pytest_configure = gpu.configure
pytest_runtest_protocol = gpu.run_in_a_fork
pytest_runtest_setup = gpu.skip_what_does_not_apply


@pytest.fixture
def deploy(tmp_path):
    yield from factory(Deployment, tmp_path)


@pytest.fixture
def deploy_securely(tmp_path):
    (tmp_path / "secure").mkdir()
    yield from factory(SecureDeployment, tmp_path / "secure")


@pytest.fixture
def make_hub(tmp_path):
    yield from factory(Hub, tmp_path)


@pytest.fixture
def relayed(tmp_path):
    yield from factory(RelayedJob, tmp_path)


@pytest.fixture
def federate(tmp_path):
    yield from factory(Federation, tmp_path)


@pytest.fixture
def start_redis(tmp_path):
    from redis_servers import Redis  # A machine with a GPU need not have redis-py.

    with ExitStack() as servers:
        yield lambda nodes=1, **settings: servers.enter_context(closing(Redis(tmp_path / "redis", nodes, **settings)))


@pytest.fixture
def browse():
    from browsing import browser_pages  # A machine with a GPU need not have Playwright.

    yield from browser_pages()
