"""FedAvg with Flower's SecAgg+, which needs a SuperLink and the legacy workflow. This file launches itself."""

import os
import sys
import time
from pathlib import Path

import flwr
import numpy as np
from flower_link import launch
from flwr.app import Context
from flwr.client.mod import secaggplus_mod
from flwr.clientapp import ClientApp
from flwr.server.workflow import DefaultWorkflow, SecAggPlusWorkflow
from flwr.serverapp import Grid, ServerApp
from workload import Workload, leave_result, peak_bytes, train


class Client(flwr.client.NumPyClient):
    def __init__(self, index: int) -> None:
        self.index = index

    def fit(self, parameters: list[np.ndarray], config: object) -> tuple[list[np.ndarray], int, dict]:
        return parameters, train(parameters, self.index), {}


def client_of(context: Context) -> flwr.client.Client:
    return Client(context.node_config["index"]).to_client()


client = ClientApp(client_fn=client_of, mods=[secaggplus_mod])
server = ServerApp()


@server.main()
def serve(grid: Grid, context: Context) -> None:
    work = Workload.of(context.run_config["work"].split())
    boundaries: list[float] = []

    class Strategy(flwr.server.strategy.FedAvg):
        def evaluate(self, server_round: int, parameters: flwr.common.Parameters) -> None:
            boundaries.append(time.perf_counter())
            if server_round == work.rounds:
                work.check(flwr.common.parameters_to_ndarrays(parameters), work.rounds)
                os.chdir(context.run_config["folder"])
                leave_result(boundaries, peak_bytes())

    strategy = Strategy(
        fraction_evaluate=0,
        min_fit_clients=work.clients,
        min_available_clients=work.clients,
        accept_failures=False,
        initial_parameters=flwr.common.ndarrays_to_parameters(work.first_model()),
    )
    # It clips the weights themselves, to 8 by default, and this model grows past that.
    workflow = SecAggPlusWorkflow(work.clients, work.clients - 1, clipping_range=16.0)
    legacy = flwr.server.LegacyContext(context, flwr.server.ServerConfig(work.rounds), strategy)
    DefaultWorkflow(fit_workflow=workflow)(grid, legacy)


if __name__ == "__main__":
    launch(Workload.of(sys.argv[1:]), Path(__file__))
