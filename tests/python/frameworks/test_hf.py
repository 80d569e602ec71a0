"""The Trainer of transformers, against the same training written out by hand in one process."""

import copy
import json
import signal
import zlib

import datasets
import peft
import pytest
import tokenizers
import torch
import transformers
import trl
from transformers import AutoModelForCausalLM, GPT2Config, GPT2LMHeadModel, Trainer, TrainerCallback, TrainingArguments

import fedring.hf
from deployment import BUILD, Process, trainers_in, wait_for
from groups import start_groups
from streaming import streaming_diloco
from training import assert_identical, fedavg

ROUNDS, STEPS, BATCH, ACCUMULATED, RATE, WARM_UP = 3, 2, 2, 2, 0.1, 2
SAMPLES = {"eu/0": 9, "eu/1": 9, "us/0": 7, "test": 4}  # Epochs end within rounds, and in short batches.


def gpt2(dropout=0.0):
    torch.manual_seed(0)
    rates = dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop"), dropout)
    tokens = {"vocab_size": 33, "bos_token_id": 0, "eos_token_id": 0}
    model = GPT2LMHeadModel(GPT2Config(n_positions=8, n_embd=8, n_layer=2, n_head=2, **rates, **tokens))
    model.loss_type = "ForCausalLM"  # The Trainer would otherwise count each text's first token as a label.
    return model


def with_lora(model):
    config = peft.LoraConfig(r=2, target_modules=["c_attn"], fan_in_fan_out=True, modules_to_save=["ln_f"])
    return peft.get_peft_model(model, config)


def texts_of(trainer):
    generator = torch.Generator().manual_seed(zlib.crc32(trainer.encode()))
    return torch.randint(1, 33, (SAMPLES[trainer], 8), generator=generator)


def dataset_of(trainer):
    return [{"input_ids": each, "labels": each} for each in texts_of(trainer)]


def arguments(job, trainer, kind=TrainingArguments, **changes):
    usual = {
        "per_device_train_batch_size": BATCH,
        "per_device_eval_batch_size": BATCH,
        "gradient_accumulation_steps": ACCUMULATED,
        "learning_rate": RATE,
        "warmup_steps": WARM_UP,
        "optim": "sgd",
        "train_sampling_strategy": "sequential",
        "logging_steps": 1,
        "save_strategy": "no",
        "report_to": "none",
        "disable_tqdm": True,
        "use_cpu": torch.get_default_device().type == "cpu",
        "dataloader_pin_memory": False,
    }
    return kind(job.folder / trainer, **usual | changes)


def script_for(job, make_model=gpt2, callbacks=lambda trainer: [], data=dataset_of, steps=STEPS, **changes):
    def script(name):
        trainer = Trainer(
            make_model(),
            arguments(job, name, **changes),
            train_dataset=data(name),
            eval_dataset=dataset_of("test"),
            callbacks=callbacks(name),
        )
        fedring.hf.federate(trainer, steps=steps)
        trainer.train()
        return trainer.state.log_history

    return script


def rate_at(step, total=ROUNDS * STEPS):
    return RATE * (step / WARM_UP if step < WARM_UP else (total - step) / (total - WARM_UP))


def loss_of(model, texts):
    return model(texts, labels=texts).loss


def reference(model, committers):
    """Return the final model, and each round's samples and held-out loss. A committer is trainers in lockstep."""
    samples, losses = [], []
    for first in range(0, ROUNDS * STEPS, STEPS):
        replicas, counts = [copy.deepcopy(model) for _ in committers], []
        for replica, trainers in zip(replicas, committers, strict=True):
            epochs = [texts_of(each).split(BATCH * ACCUMULATED) for each in trainers]
            counts.append(0)
            for step in range(first, first + STEPS):
                texts = torch.cat([each[step % len(each)] for each in epochs])
                counts[-1] += len(texts)
                replica.zero_grad()
                loss_of(replica, texts).backward()
                torch.nn.utils.clip_grad_norm_(replica.parameters(), 1)
                torch.optim.SGD(replica.parameters(), rate_at(step)).step()
        model.load_state_dict(fedavg([each.state_dict() for each in replicas], counts))
        samples.append(sum(counts))
        losses.append(loss_of(model, texts_of("test")).item())
    return model, samples, losses


def assert_equal_to(job, model):
    found = job.model()
    torch.testing.assert_close(found, {name: model.state_dict()[name] for name in found}, rtol=0, atol=1e-5)


def logged(history, key):
    return {each["step"]: each[key] for each in history if key in each}


ALONE = [["eu/0"], ["eu/1"], ["us/0"]]


@pytest.mark.parametrize(
    ("settings", "committers", "changes"),
    [
        ({"ring": None}, ALONE, {}),
        ({"sync": "weights"}, ALONE, {"activation_checkpointing": True}),
        ({"sync": "gradients"}, [["eu/0", "eu/1"], ["us/0"]], {"activation_checkpointing": True}),
        ({"sync": "gradients"}, [["eu/0", "eu/1"], ["us/0"]], {"make_model": lambda: with_lora(gpt2())}),
    ],
    ids=["no ring", "weights", "gradients", "lora"],
)
def test_a_job_equals_fedavg_with_one_schedule(deploy, settings, committers, changes):
    job = deploy({"eu": 2, "us": 1}, rounds=ROUNDS, **settings)
    histories = job.run(script_for(job, **changes))

    model, samples, losses = reference(changes.get("make_model", gpt2)(), committers)
    assert_equal_to(job, model)
    assert [each["samples"] for each in job.events("round")] == samples
    assert [each["metrics"]["loss"] for each in job.events("eval")] == pytest.approx(losses, abs=1e-5)
    assert [each["samples"] for each in job.events("eval")] == ROUNDS * [3 * SAMPLES["test"]]
    for history in histories.values():
        assert logged(history, "learning_rate") == pytest.approx({step + 1: rate_at(step) for step in range(6)})
    assert not job.events("warning") + job.events("rejected")


@pytest.mark.parametrize("sync", ["weights", "gradients"])
def test_a_job_that_streams_equals_streaming_diloco(deploy, sync):
    streaming = {"steps": 4, "fragments": 2, "delay": 1}

    def stepper(trainers):
        epochs = [texts_of(each).split(BATCH * ACCUMULATED) for each in trainers]

        def take(replica, step):
            texts = torch.cat([each[step % len(each)] for each in epochs])
            replica.zero_grad()
            loss_of(replica, texts).backward()
            torch.nn.utils.clip_grad_norm_(replica.parameters(), 1)
            torch.optim.SGD(replica.parameters(), rate_at(step, 4 * ROUNDS)).step()
            return len(texts)

        return lambda replica: lambda step: take(replica, step)

    job = deploy({"eu": 2, "us": 1}, rounds=ROUNDS, sync=sync, uplink={"streaming": streaming})
    job.run(script_for(job, steps=None))
    committers = ALONE if sync == "weights" else [["eu/0", "eu/1"], ["us/0"]]
    models = streaming_diloco(gpt2(), list(map(stepper, committers)), ROUNDS, **streaming)
    assert_equal_to(job, models[-1])
    losses = [loss_of(each, texts_of("test")).item() for each in models]
    assert [each["metrics"]["loss"] for each in job.events("eval")] == pytest.approx(losses, abs=1e-5)
    assert not job.events("warning") + job.events("rejected")


@pytest.mark.parametrize("changes", [{}, {"fsdp": True, "fsdp_config": {"version": 2}}], ids=["ddp", "fsdp"])
def test_a_site_with_a_process_group_equals_one_process_with_its_batch(deploy, changes):
    def data(_):
        return 2 * dataset_of("eu/0")[:8]

    plain, job = deploy({"eu": 1}, rounds=ROUNDS), deploy({"eu": 2}, rounds=ROUNDS)
    plain.run(script_for(plain, data=data, per_device_train_batch_size=2 * BATCH))
    job.finish(start_groups(job, script_for(job, data=data, **changes)))
    torch.testing.assert_close(job.model(), plain.model(), rtol=0, atol=1e-5)
    for kind in ("round", "eval"):
        found, expected = ([(e["samples"], e["metrics"]["loss"]) for e in one.events(kind)] for one in (job, plain))
        assert found == [pytest.approx(each, abs=1e-5) for each in expected]


class AtStep(TrainerCallback):
    def __init__(self, step, action):
        self.step, self.action = step, action

    def on_step_end(self, args, state, control, **_):
        if state.global_step == self.step:
            self.action(control)


def dies_at(step):
    return lambda _: [AtStep(step, lambda _: signal.raise_signal(signal.SIGKILL))]


class Stream(torch.utils.data.IterableDataset):
    def __init__(self, trainer):
        self.samples = dataset_of(trainer)

    def __iter__(self):
        return iter(self.samples)


@pytest.mark.parametrize(
    ("step", "changes"),
    [(3, {}), (6, {}), (5, {"steps": None}), (6, {"data": Stream, "max_steps": 1}), (4, {"bf16": True})],
    ids=["early", "late", "epochs", "stream", "bf16"],
)
def test_a_killed_trainer_comes_back_at_its_step_and_changes_no_bit(deploy, step, changes):
    changes = {"make_model": lambda: gpt2(0.1), "optim": "adamw_torch", "train_sampling_strategy": "random", **changes}
    whole, job = (deploy({"eu": 1}, rounds=ROUNDS) for _ in range(2))
    expected = whole.run(script_for(whole, **changes))["eu/0"]
    assert job.start("eu/0", script_for(job, callbacks=dies_at(step), **changes)).wait() == -signal.SIGKILL
    history = job.run(script_for(job, **changes))["eu/0"]
    assert_identical(whole.model(), job.model())
    assert logged(history, "loss").items() < logged(expected, "loss").items()


@pytest.mark.parametrize("sync", ["weights", "gradients"])
def test_a_trainer_that_has_missed_rounds_is_where_the_schedule_is(deploy, sync):
    job = deploy({"eu": 2}, sync=sync, rounds=6)

    def waits(_):
        return [AtStep(7, lambda _: wait_for(lambda: len(job.events("join")) == 3, "the restart"))]

    survivor = job.start("eu/0", script_for(job, callbacks=waits))
    job.start("eu/1", script_for(job, callbacks=dies_at(3))).wait()
    job.await_event("round", round=3)
    histories = job.finish({"eu/0": survivor, "eu/1": job.start("eu/1", script_for(job))})
    assert [len(trainers_in(each)) for each in job.events("round")[2:]] == [1, 1, 2, 2]
    expected = {step + 1: rate_at(step, 12) for step in range(8, 12)}
    assert logged(histories["eu/1"], "learning_rate") == pytest.approx(expected)
    assert not job.events("rejected")


def test_a_trainer_goes_back_with_an_aggregator_that_has_lost_rounds(deploy):
    def pauses(_):
        return [AtStep(7, lambda _: (job.mark("paused"), job.await_mark("restarted")))]

    whole, job = (deploy({"eu": 1}, rounds=4, checkpoint_every=4) for _ in range(2))
    whole.run(script_for(whole, optim="adamw_torch"))
    trainers = job.start_all(script_for(job, optim="adamw_torch", callbacks=pauses))
    job.await_mark("paused")
    job.restart_aggregator()
    job.await_event("start", resumed=True)
    job.mark("restarted")
    job.finish(trainers)
    assert_identical(whole.model(), job.model())


def test_the_trainer_of_trl_works(deploy):
    def script(name):
        words = tokenizers.Tokenizer(tokenizers.models.WordLevel({str(each): each for each in range(33)}, "0"))
        trainer = trl.SFTTrainer(
            gpt2(),
            arguments(job, name, trl.SFTConfig, bf16=False),
            train_dataset=datasets.Dataset.from_dict({"input_ids": texts_of(name).tolist()}),
            processing_class=transformers.PreTrainedTokenizerFast(tokenizer_object=words, eos_token="0"),
        )
        fedring.hf.federate(trainer, steps=STEPS)
        trainer.train()

    job = deploy({"eu": 2, "us": 1}, rounds=ROUNDS)
    job.run(script)
    assert_equal_to(job, reference(gpt2(), ALONE)[0])


def stops(control):
    control.should_training_stop = True


@pytest.mark.parametrize(
    ("settings", "changes", "cause"),
    [
        ({}, {"load_best_model_at_end": True}, "load_best_model_at_end"),
        ({}, {"callbacks": lambda _: [transformers.EarlyStoppingCallback()]}, "EarlyStoppingCallback"),
        ({}, {"callbacks": lambda _: [AtStep(3, stops)]}, "a callback that stops training"),
        ({}, {"auto_find_batch_size": True}, "auto_find_batch_size"),
        ({}, {"steps": 0}, "steps is 0"),
        (
            {"uplink": {"sync": "gradients"}, "training": {"optimizer": {"name": "sgd"}}},
            {},
            "the job's uplink syncs gradients",
        ),
    ],
)
def test_a_setting_that_would_fight_the_job_is_refused_by_name(deploy, settings, changes, cause):
    job = deploy({"eu": 1}, **settings)
    error = job.start("eu/0", script_for(job, **changes)).error()
    assert error.startswith("InputError")
    assert cause in error


def test_a_refused_script_ends_with_the_status_of_bad_input(deploy):
    script = deploy({"eu": 1}).start_script("eu/0", "import fedring.hf; fedring.hf.federate(None, steps=0)")
    assert script.wait() == 2


def test_a_global_model_is_evaluated_once(deploy):
    job = deploy({"eu": 1}, rounds=ROUNDS)
    history = job.run(script_for(job, steps=None, eval_strategy="epoch"))["eu/0"]
    assert [each["step"] for each in history if "eval_loss" in each] == [3, 6, 9]


def test_compute_metrics_may_give_pooled_metrics(deploy):
    job = deploy({"eu": 1, "us": 1}, rounds=1)

    def script(name):
        auc = fedring.metrics.AUC([1, 2] if name == "eu/0" else [3, 4], [0, 1])
        data = {"train_dataset": dataset_of(name), "eval_dataset": dataset_of("test")}
        settings = arguments(job, name, save_strategy="epoch")
        trainer = Trainer(gpt2(), settings, **data, compute_metrics=lambda _: {"auc": auc})
        fedring.hf.federate(trainer)
        trainer.train()

    job.run(script)
    assert job.events("eval")[-1]["metrics"]["auc"] == 0.75


def test_a_job_of_no_rounds_evaluates_a_saved_model(deploy, tmp_path):
    saved = gpt2()
    torch.nn.init.normal_(saved.lm_head.weight)
    saved.save_pretrained(tmp_path / "saved")
    job = deploy({"eu": 1}, rounds=0, model={"init": str(tmp_path / "saved")})
    job.run(script_for(job))
    assert job.events("eval")[0]["metrics"]["loss"] == pytest.approx(loss_of(saved, texts_of("test")).item(), abs=1e-5)


def export(job, *flags):
    command = [BUILD / "bin/fedring", "export", job.out, job.folder / "export", "--format", "hf", *flags]
    return Process(command, job.folder / "export.log")


@pytest.mark.parametrize("settings", [{}, {"middles": ["eu"], "aggregator": {"shards": 2}}], ids=["flat", "tiers"])
def test_an_export_loads_with_its_weights_tied(deploy, settings):
    job = deploy({"eu": 1, "us": 1}, rounds=ROUNDS, **settings)
    job.run(script_for(job))
    export(job).ends(0)
    model, report = AutoModelForCausalLM.from_pretrained(job.folder / "export", output_loading_info=True)
    assert not any(report.values())
    assert model.lm_head.weight is model.transformer.wte.weight
    assert loss_of(model, texts_of("test")).item() == pytest.approx(job.events("eval")[-1]["metrics"]["loss"], abs=1e-5)
    assert "pass --force" in export(job).ends(2)
    export(job, "--force").ends(0)

    manifest = job.out / "checkpoint/manifest.json"
    saved = manifest.read_text()
    for old, new, complaint in [('"version": 2', '"version": 3', "upgrade fedring"), ("n_layer", "n_later", "damaged")]:
        manifest.write_text(saved.replace(old, new))
        assert complaint in export(job, "--force").ends(2)


def test_an_exported_adapter_loads_and_can_begin_another_job(deploy):
    job = deploy({"eu": 1}, rounds=ROUNDS)
    job.run(script_for(job, lambda: with_lora(gpt2())))
    export(job).ends(0)
    model = peft.PeftModel.from_pretrained(gpt2(), job.folder / "export")
    assert loss_of(model, texts_of("test")).item() == pytest.approx(job.events("eval")[-1]["metrics"]["loss"], abs=1e-5)

    later = deploy({"eu": 1}, model={"init": str(job.folder / "export")}, aggregator={"shards": 2})
    assert "the model has no adapter" in later.start("eu/0", script_for(later)).error()
    later.run(script_for(later, lambda: with_lora(gpt2()), learning_rate=0))
    assert_identical(job.model(), later.model())


def test_an_exported_adapter_has_added_tokens_and_whatever_else_trains(deploy, tmp_path):
    def make_model():
        model = AutoModelForCausalLM.from_pretrained(tmp_path / "base")
        model.resize_token_embeddings(40)
        model.loss_type = "ForCausalLM"
        model = with_lora(model)
        model.transformer.wpe.requires_grad_()
        return model

    gpt2().save_pretrained(tmp_path / "base")
    job = deploy({"eu": 1}, rounds=ROUNDS)
    job.run(script_for(job, make_model))
    export(job).ends(0)
    assert json.loads((job.folder / "export/adapter_config.json").read_text())["base_model_name_or_path"] == "base"
    base = gpt2()
    base.resize_token_embeddings(40, mean_resizing=False)
    model = peft.PeftModel.from_pretrained(base, job.folder / "export")
    assert loss_of(model, texts_of("test")).item() == pytest.approx(job.events("eval")[-1]["metrics"]["loss"], abs=1e-5)


def test_a_model_whose_configuration_cannot_be_written_trains_and_is_not_exported(deploy):
    def script(_):
        model = gpt2()
        model.config.class_weights = torch.ones(2)
        for rnd in fedring.join(model).rounds():
            model.lm_head.weight.data += 1
            rnd.samples = 1

    job = deploy({"eu": 1})
    job.run(script)
    assert "have sent no configuration" in export(job).ends(2)


@pytest.mark.parametrize("most_in_a_file", ["1GB", "2KB"])
def test_a_job_begins_from_a_saved_folder(deploy, tmp_path, most_in_a_file):
    saved = gpt2()
    torch.nn.init.normal_(saved.lm_head.weight)
    saved.save_pretrained(tmp_path / "saved", max_shard_size=most_in_a_file)
    assert (tmp_path / "saved/model.safetensors.index.json").exists() == (most_in_a_file == "2KB")
    job = deploy({"eu": 1}, model={"init": f"{tmp_path}/saved/"})
    job.run(script_for(job, learning_rate=0))
    assert_equal_to(job, saved)
    header = job.model_file.read_bytes()[8:]
    assert json.JSONDecoder().raw_decode(header.decode("latin-1"))[0]["__metadata__"] == {"format": "pt"}
