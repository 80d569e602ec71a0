"""FedAvg on Flower's direct gRPC path, `start_server`. It evaluates nothing and writes no checkpoint."""

import subprocess
import sys
import time

import flwr
import numpy as np
from workload import Workload, await_port, leave_result, peak_bytes, train

PORT = 8080


class Client(flwr.client.NumPyClient):
    def __init__(self, index: int) -> None:
        self.index = index

    def fit(self, parameters: list[np.ndarray], config: object) -> tuple[list[np.ndarray], int, dict]:
        return parameters, train(parameters, self.index), {}


def serve(work: Workload) -> None:
    boundaries: list[float] = []

    class Strategy(flwr.server.strategy.FedAvg):
        def evaluate(self, server_round: int, parameters: flwr.common.Parameters) -> None:
            boundaries.append(time.perf_counter())
            if server_round == work.rounds:
                work.check(flwr.common.parameters_to_ndarrays(parameters), work.rounds)
                leave_result(boundaries, peak_bytes())

    strategy = Strategy(
        fraction_evaluate=0,
        min_fit_clients=work.clients,
        min_available_clients=work.clients,
        accept_failures=False,
        initial_parameters=flwr.common.ndarrays_to_parameters(work.first_model()),
    )
    for index in range(work.clients):
        subprocess.Popen([sys.executable, __file__, str(index)])
    flwr.server.start_server(
        server_address=f"127.0.0.1:{PORT}", config=flwr.server.ServerConfig(work.rounds), strategy=strategy
    )


if __name__ == "__main__":
    if len(sys.argv) > 2:
        serve(Workload.of(sys.argv[1:]))
    else:
        await_port(PORT)
        flwr.client.start_client(server_address=f"127.0.0.1:{PORT}", client=Client(int(sys.argv[1])).to_client())
