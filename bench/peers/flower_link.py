"""FedAvg as a Flower App, on a SuperLink and SuperNodes. This file is both the app and its launcher."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg
from workload import Workload, await_port, leave_result, peak_bytes, train

PORT = 8000
PROJECT = """
[project]
name = "synthetic"
version = "1.0.0"
dependencies = []
[tool.flwr.app]
publisher = "fedring"
[tool.flwr.app.components]
serverapp = "{app}:server"
clientapp = "{app}:client"
[tool.flwr.app.config]
work = "{work}"
folder = {folder}
link = {link}
"""

client = ClientApp()
server = ServerApp()


@client.train()
def fit(message: Message, context: Context) -> Message:
    model = message.content["arrays"].to_numpy_ndarrays()
    metrics = MetricRecord({"num-examples": train(model, context.node_config["index"])})
    return Message(RecordDict({"arrays": ArrayRecord(model), "metrics": metrics}), reply_to=message)


@server.main()
def serve(grid: Grid, context: Context) -> None:
    work = Workload.of(context.run_config["work"].split())
    boundaries: list[float] = []
    strategy = FedAvg(fraction_evaluate=0.0, min_train_nodes=work.clients, min_available_nodes=work.clients)
    result = strategy.start(
        grid,
        ArrayRecord(work.first_model()),
        work.rounds,
        evaluate_fn=lambda *_: boundaries.append(time.perf_counter()),
    )
    work.check(result.arrays.to_numpy_ndarrays(), work.rounds)
    os.chdir(context.run_config["folder"])
    leave_result(boundaries, peak_bytes() + peak_bytes(context.run_config["link"]))


def launch(work: Workload, app: Path) -> None:
    address = f"127.0.0.1:{PORT}"
    link = subprocess.Popen(["flower-superlink", "--insecure", "--disable-runtime-dependency-installation"])
    await_port(PORT)
    for index in range(work.clients):
        node = ["--superlink", address, "--port", str(PORT + 1 + index), "--node-config", f"index={index}"]
        subprocess.Popen(["flower-supernode", "--insecure", *node])
    for folder in ("app", ".flwr"):
        Path(folder).mkdir(exist_ok=True)
    for file in {app, Path(__file__), Path(__file__).with_name("workload.py")}:
        shutil.copy(file, "app")
    project = PROJECT.format(app=app.stem, work=" ".join(work.words()), folder=json.dumps(os.getcwd()), link=link.pid)
    Path("app/pyproject.toml").write_text(project)
    Path(".flwr/config.toml").write_text(f'[superlink.here]\naddress = "{address}"\ninsecure = true\n')
    subprocess.run(["flwr", "run", "app", "here", "--stream"], check=True)


if __name__ == "__main__":
    launch(Workload.of(sys.argv[1:]), Path(__file__))
