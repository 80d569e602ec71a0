"""Lightning's Trainer, against the same training written out by hand in one process."""

import copy
import signal

import lightning
import pytest
import torch
import torch.distributed as dist
from lightning.pytorch import callbacks
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.strategies import DDPStrategy, ModelParallelStrategy
from torch.utils.data import DataLoader, TensorDataset

import fedring.lightning
from deployment import trainers_in, wait_for
from groups import sharded, start_groups
from streaming import streaming_diloco
from training import assert_identical, batches_of, fedavg, loss_of, mlp, pooled

ROUNDS, BATCH, RATE = 3, 2, 0.1
SAMPLES = {"eu/0": 9, "eu/1": 9, "us/0": 7, "test": 5}


def data_of(trainer):
    return batches_of(trainer, [SAMPLES[trainer]])[0]


class Net(lightning.LightningModule):
    """One optimizer, whose rate falls in a line over the whole job."""

    def __init__(self, dropout=0.0):
        super().__init__()
        self.layers, self.dropout = mlp(), torch.nn.Dropout(dropout)
        self.rates = {}  # By the step that each was used for.

    def forward(self, x):
        return self.layers(self.dropout(x))

    def training_step(self, batch):
        self.rates[self.global_step] = self.trainer.optimizers[0].param_groups[0]["lr"]
        return loss_of(self, batch)

    def validation_step(self, batch):
        self.log("held_out", loss_of(self, batch))

    def configure_optimizers(self):
        optimizer, total = (
            torch.optim.SGD(self.parameters(), RATE, momentum=0.9),
            self.trainer.estimated_stepping_batches,
        )
        scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1 - step / total)
        return [optimizer], [{"scheduler": scheduler, "interval": "step"}]


class TwoOptimizers(Net):
    """Each layer has an optimizer and a backward pass of its own. The first one's rate halves after each epoch."""

    def __init__(self, dropout=0.0):
        super().__init__(dropout)
        self.automatic_optimization = False

    def training_step(self, batch):
        self.rates[self.global_step] = self.trainer.optimizers[0].param_groups[0]["lr"]
        for optimizer in self.optimizers():
            with self.toggled_optimizer(optimizer):
                optimizer.zero_grad()
                self.manual_backward(loss_of(self, batch))
                optimizer.step()

    def on_train_epoch_end(self):
        self.lr_schedulers().step()

    def configure_optimizers(self):
        optimizers = [torch.optim.SGD(self.layers[index].parameters(), RATE, momentum=0.9) for index in (0, 3)]
        return optimizers, [torch.optim.lr_scheduler.ExponentialLR(optimizers[0], 0.5)]


def script_for(job, make_model=Net, steps=None, shuffle=False, batch=BATCH, data=data_of, more=dict, **changes):
    def script(name):
        usual = {
            "accelerator": torch.get_default_device().type,
            "default_root_dir": job.folder / name,
            "logger": False,
            "enable_checkpointing": False,
            "enable_progress_bar": False,
            "enable_model_summary": False,
        }
        model, trainer = make_model(), lightning.Trainer(**usual | changes | more())
        fedring.lightning.federate(trainer, steps)
        train, test = (TensorDataset(*each) for each in (data(name), data_of("test")))
        trainer.fit(model, DataLoader(train, batch, shuffle), DataLoader(test, 2))
        return model.rates

    return script


def reference(committers, steps, accumulated, is_manual):
    """Return the final model, and each round's samples and held-out loss. A committer is trainers in lockstep."""
    model, samples, losses = mlp(), [], []
    replicas = [copy.deepcopy(model) for _ in committers]
    parts = [[each[0], each[3]] if is_manual else [each] for each in replicas]
    optimizers = [[torch.optim.SGD(part.parameters(), RATE, momentum=0.9) for part in each] for each in parts]
    for number in range(ROUNDS):
        counts = []
        for replica, own, trainers in zip(replicas, optimizers, committers, strict=True):
            replica.load_state_dict(model.state_dict())
            each_ones = [zip(*(part.split(BATCH) for part in data_of(each)), strict=True) for each in trainers]
            batches = list(map(pooled, zip(*each_ones, strict=True)))
            epoch = [batches[first : first + accumulated] for first in range(0, len(batches), accumulated)]
            length = steps or len(epoch)
            counts.append(0)
            for step in range(number * length, (number + 1) * length):
                factor = 0.5 ** (step // len(epoch)) if is_manual else 1 - step / (ROUNDS * length)
                own[0].param_groups[0]["lr"] = RATE * factor
                counts[-1] += sum(len(x) for x, _ in epoch[step % len(epoch)])
                for optimizer in own:
                    replica.zero_grad()
                    sum(loss_of(replica, batch) / accumulated for batch in epoch[step % len(epoch)]).backward()
                    optimizer.step()
        model.load_state_dict(fedavg([each.state_dict() for each in replicas], counts))
        samples.append(sum(counts))
        losses.append(loss_of(model, data_of("test")).item())
    return {f"layers.{name}": each for name, each in model.state_dict().items()}, samples, losses


@pytest.mark.parametrize("steps", [None, 2], ids=["epochs", "steps"])
@pytest.mark.parametrize(
    ("settings", "make_model", "accumulated"),
    [
        ({"ring": None}, Net, 1),
        ({"sync": "weights"}, Net, 2),
        ({"sync": "gradients"}, Net, 2),
        ({"sync": "weights"}, TwoOptimizers, 1),
        ({"sync": "gradients"}, TwoOptimizers, 1),
    ],
    ids=["no ring", "weights", "gradients", "manual", "manual gradients"],
)
def test_a_job_equals_fedavg_with_one_schedule(deploy, settings, make_model, accumulated, steps):
    job = deploy({"eu": 2, "us": 1}, rounds=ROUNDS, **settings)
    rates = job.run(script_for(job, make_model, steps, accumulate_grad_batches=accumulated))["eu/0"]

    committers = [["eu/0", "eu/1"]] if settings.get("sync") == "gradients" else [["eu/0"], ["eu/1"]]
    model, samples, losses = reference([*committers, ["us/0"]], steps, accumulated, make_model is TwoOptimizers)
    torch.testing.assert_close(job.model(), model, rtol=0, atol=1e-5)
    assert [each["samples"] for each in job.events("round")] == samples
    assert [each["metrics"]["held_out"] for each in job.events("eval")] == pytest.approx(losses, abs=1e-5)
    assert [each["samples"] for each in job.events("eval")] == ROUNDS * [3 * SAMPLES["test"]]
    if make_model is Net:
        assert rates == pytest.approx({step: RATE * (1 - step / len(rates)) for step in range(len(rates))})
    assert not job.events("warning") + job.events("rejected")


def test_a_job_that_streams_equals_streaming_diloco(deploy):
    streaming = {"steps": 6, "fragments": 2, "delay": 2}

    def stepper(trainer):
        batches = list(zip(*(part.split(BATCH) for part in data_of(trainer)), strict=True))

        def make(replica):
            optimizer = torch.optim.SGD(replica.parameters(), RATE, momentum=0.9)

            def take(step):
                optimizer.param_groups[0]["lr"] = RATE * (1 - step / (6 * ROUNDS))
                optimizer.zero_grad()
                loss_of(replica, batch := batches[step % len(batches)]).backward()
                optimizer.step()
                return len(batch[0])

            return take

        return make

    job = deploy({"eu": 2, "us": 1}, rounds=ROUNDS, uplink={"streaming": streaming})
    job.run(script_for(job))
    models = streaming_diloco(Net(), list(map(stepper, job.ids)), ROUNDS, **streaming)
    torch.testing.assert_close(job.model(), models[-1].state_dict(), rtol=0, atol=1e-5)
    losses = [loss_of(each, data_of("test")).item() for each in models]
    assert [each["metrics"]["held_out"] for each in job.events("eval")] == pytest.approx(losses, abs=1e-5)
    assert not job.events("warning") + job.events("rejected")


class ShardedNet(Net):
    def configure_model(self):
        sharded(self.layers)


@pytest.mark.parametrize(
    ("make_model", "strategy"), [(Net, DDPStrategy), (ShardedNet, ModelParallelStrategy)], ids=["ddp", "fsdp"]
)
def test_a_site_with_a_process_group_equals_one_process_with_its_batch(deploy, make_model, strategy):
    def data(_):
        return batches_of("eu", [12])[0]

    def more():
        sizes = {"data_parallel_size": 2, "tensor_parallel_size": 1} if strategy is ModelParallelStrategy else {}
        return {"strategy": strategy(**sizes), "devices": dist.get_world_size(), "plugins": [LightningEnvironment()]}

    plain, job = deploy({"eu": 1}, rounds=ROUNDS), deploy({"eu": 2}, rounds=ROUNDS)
    plain.run(script_for(plain, data=data, batch=12))
    job.finish(start_groups(job, script_for(job, make_model, data=data, batch=6, more=more)))
    torch.testing.assert_close(job.model(), plain.model(), rtol=0, atol=1e-5)
    assert [each["samples"] for each in job.events("round")] == ROUNDS * [12]
    assert len(job.events("eval")) == ROUNDS


class AtStep(lightning.Callback):
    def __init__(self, step, action):
        self.step, self.action = step, action

    def on_train_batch_end(self, trainer, *_):
        if trainer.global_step == self.step:
            self.action(trainer)


def dies_at(step):
    return [AtStep(step, lambda _: signal.raise_signal(signal.SIGKILL))]


@pytest.mark.parametrize(
    ("kind", "steps", "step"),
    [
        (Net, None, 7),
        (Net, None, 15),
        (Net, 3, 5),
        (Net, 3, 8),
        (Net, 5, 7),
        (TwoOptimizers, None, 24),
        (TwoOptimizers, 3, 16),
    ],
)
def test_a_killed_trainer_comes_back_at_its_step_and_changes_no_bit(deploy, kind, steps, step):
    changes = {"make_model": lambda: kind(0.1), "steps": steps, "shuffle": True}
    whole, job = (deploy({"eu": 1}, rounds=ROUNDS) for _ in range(2))
    expected = whole.run(script_for(whole, **changes))["eu/0"]
    assert job.start("eu/0", script_for(job, callbacks=dies_at(step), **changes)).wait() == -signal.SIGKILL
    rates = job.run(script_for(job, **changes))["eu/0"]
    assert rates.items() < expected.items()
    assert_identical(whole.model(), job.model())


@pytest.mark.parametrize(("kind", "steps", "per_round"), [(Net, None, 5), (Net, 3, 3), (TwoOptimizers, None, 10)])
@pytest.mark.parametrize("settings", [{"ring": None}, {"sync": "gradients"}], ids=["no ring", "gradients"])
def test_a_trainer_that_has_missed_rounds_is_where_the_schedule_is(deploy, settings, kind, steps, per_round):
    job = deploy({"eu": 2}, rounds=6, **settings)
    waits = [AtStep(4 * per_round, lambda _: wait_for(lambda: len(job.events("join")) == 3, "the restart"))]
    survivor = job.start("eu/0", script_for(job, kind, steps, callbacks=waits))
    job.start("eu/1", script_for(job, kind, steps, callbacks=dies_at(2 * per_round))).wait()
    job.await_event("round", round=3)
    rates = job.finish({"eu/0": survivor, "eu/1": job.start("eu/1", script_for(job, kind, steps))})
    assert [len(trainers_in(each)) for each in job.events("round")[2:]] == [1, 1, 2, 2]
    assert rates["eu/1"] == pytest.approx({step: rate for step, rate in rates["eu/0"].items() if step >= 4 * per_round})
    assert not job.events("rejected")


@pytest.mark.parametrize(("steps", "period"), [(None, 2), (3, 2), (None, 4), (3, 4)])
def test_a_trainer_goes_back_with_an_aggregator_that_has_lost_rounds(deploy, steps, period):
    pauses = [AtStep(3 * (steps or 5) + 1, lambda _: (job.mark("paused"), job.await_mark("restarted")))]
    whole, job = (deploy({"eu": 1}, rounds=4, checkpoint_every=period) for _ in range(2))
    whole.run(script_for(whole, steps=steps, shuffle=True))
    trainers = job.start_all(script_for(job, steps=steps, shuffle=True, callbacks=pauses))
    job.await_mark("paused")
    job.restart_aggregator()
    job.await_event("start", resumed=True)
    job.mark("restarted")
    job.finish(trainers)
    assert_identical(whole.model(), job.model())


class ByEpochs(Net):
    def training_step(self, batch):
        copy.deepcopy(self.layers if self.global_step else self)  # As a moving average would.
        self.rates[self.current_epoch] = self.trainer.optimizers[0].param_groups[0]["lr"]
        return loss_of(self, batch)

    def configure_optimizers(self):
        optimizer, total = torch.optim.SGD(self.parameters(), RATE), self.trainer.max_epochs
        return [optimizer], [torch.optim.lr_scheduler.LambdaLR(optimizer, lambda epoch: max(1 - epoch / total, 0))]


@pytest.mark.parametrize(("accumulated", "epochs"), [({0: 1}, 3), ({1: 3}, 5)])
def test_rounds_of_steps_go_through_each_epoch_of_a_schedule(deploy, accumulated, epochs):
    job = deploy({"eu": 1}, rounds=ROUNDS)
    script = script_for(job, ByEpochs, 4, callbacks=[callbacks.GradientAccumulationScheduler(accumulated)])
    assert job.run(script)["eu/0"] == pytest.approx({each: RATE * max(1 - each / 3, 0) for each in range(epochs)})


def test_a_checkpoint_callback_saves_and_judges_the_global_model(deploy):
    def more():
        best = callbacks.ModelCheckpoint(filename="{epoch}", monitor="held_out", save_top_k=-1)
        return {"enable_checkpointing": True, "callbacks": [best], "logger": True, "enable_progress_bar": True}

    job = deploy({"eu": 1, "us": 1}, rounds=ROUNDS)
    job.run(script_for(job, more=more))
    (file,) = (job.folder / "us/0").rglob(f"epoch={ROUNDS - 1}.ckpt")
    saved = torch.load(file, map_location="cpu")
    assert_identical(job.model(), dict(saved["state_dict"]))
    (state,) = saved["callbacks"].values()
    assert state["current_score"].item() == pytest.approx(job.events("eval")[-1]["metrics"]["held_out"])


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"callbacks": [callbacks.EarlyStopping("held_out")]}, "EarlyStopping"),
        ({"callbacks": [callbacks.StochasticWeightAveraging(0.1)]}, "StochasticWeightAveraging"),
        ({"callbacks": [AtStep(2, lambda trainer: setattr(trainer, "should_stop", True))]}, "trainer.should_stop"),
        ({"max_time": {"hours": 1}}, "max_time"),
    ],
)
def test_a_setting_that_would_fight_the_job_is_refused_by_name(deploy, changes, cause):
    job = deploy({"eu": 1})
    error = job.start("eu/0", script_for(job, **changes)).error()
    assert error.startswith(f"InputError: {cause}")
    assert not job.events("round")
