"""The tests' command-line options. They are a plugin, since pytest reads them before it looks for conftest.py."""


def pytest_addoption(parser):
    parser.addoption("--gpu", choices=["host", "nccl"], help="put the trainers' tensors on a GPU; see gpu.py")
    parser.addoption("--silences", type=int, default=6, help="how many random connections fall silent in each job")
    parser.addoption("--combinations", type=int, default=16, help="how many random combinations of settings to try")
    parser.addoption("--kills", type=int, default=8, help="how many processes die while a job is exported to Redis")
