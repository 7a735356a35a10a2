"""Models that carry state from call to call."""

import sys

import pytest

pytestmark = pytest.mark.filterwarnings("ignore")

# Each step notes the size of its work. The check's own calls do not come from the timing loop.
WITNESS = """
    import traceback
    SIZES, FLUSHES = [], []

    def note(found, value):
        if any(frame.name == "_each_step" for frame in traceback.extract_stack()):
            found.append(value)
"""
CACHES = (
    WITNESS
    + """
    class Cache:
        def __init__(self):
            self.keys, self.length = torch.zeros(1, 16), 1

    class build(nn.Module):
        def __init__(self, kind):
            super().__init__()
            self.kind, self.calls = kind, 0
            self.past, self.pieces, self.cache, self.position = torch.zeros(4, 16), [], Cache(), 1
            self.table = torch.zeros(20 if kind == "overflow" else 500, 16)
            self.register_buffer("kept", torch.zeros(4, 16))

        def forward(self, x):
            self.calls += 1
            if self.calls % 7 == 0:
                note(FLUSHES, 1)
            if self.kind == "attribute":
                keys = self.past = torch.cat([self.past, x])
            elif self.kind == "buffer":
                keys = self.kept = torch.cat([self.kept, x])
            elif self.kind == "window":
                keys = self.past = torch.cat([self.past, x])[-200:]
            elif self.kind == "lazy":
                keys = self.made = torch.cat([self.made, x]) if hasattr(self, "made") else x
            elif self.kind == "list":
                self.pieces.append(x)
                keys = torch.cat(self.pieces)
            elif self.kind == "object":
                self.cache.keys, self.cache.length = torch.cat([self.cache.keys, x]), self.cache.length + len(x)
                keys = self.cache.keys * torch.ones(self.cache.length, 1)
            elif self.kind == "position":
                self.position += 1
                keys = self.table[: self.position]
            elif self.kind == "overflow":
                self.position += 1
                self.table[self.position] = x[0]
                keys = self.table
            note(SIZES, len(keys))
            return (x @ keys.T).sum(1)
    """
)


def witnessed(in_process):
    return sys.modules[in_process.last_file.stem]


@pytest.mark.parametrize(
    ("kind", "put_back"),
    [
        ("attribute", ["past"]),
        ("buffer", ["kept"]),
        ("lazy", ["made"]),
        ("list", ["pieces"]),
        ("object", ["keys", "length"]),
        ("position", ["position"]),
    ],
)
def test_every_step_does_the_same_work_while_counters_go_on(in_process, kind, put_back):
    done = in_process.net(CACHES, f"model.kwargs.kind={kind}")
    seen = witnessed(in_process)
    assert done.cells["eager"].facts.growth.put_back == put_back, done
    assert len(set(seen.SIZES)) == 1
    assert len(seen.FLUSHES) >= len(seen.SIZES) // 14 > 0
    assert f"`{put_back[-1]}`, which was put back before every step" in done.said


def test_a_window_is_timed_when_it_is_full(in_process):
    done = in_process.net(CACHES, "model.kwargs.kind=window")
    assert (witnessed(in_process).SIZES[-1], "put back" in done.said) == (200, False)


def test_a_position_that_would_run_off_its_table_is_put_back(in_process):
    done = in_process.net(CACHES, "model.kwargs.kind=overflow", "measure.warmup_calls=30")
    assert done.statuses == {"eager": "ok"}, done
    assert "`position` counted past the end of a tensor" in done.said


@pytest.mark.parametrize("counter", ["list", "buffer"])
def test_a_periodic_cost_is_paid_whatever_counts_towards_it(in_process, counter):
    net = (
        WITNESS
        + """
    class build(nn.Module):
        def __init__(self, counter):
            super().__init__()
            self.counter, self.queue, self.layer = counter, [], nn.Linear(16, 4)
            self.register_buffer("count", torch.tensor(0))

        def forward(self, x):
            self.count += 1
            self.queue.append(x)
            if len(self.queue) == 30 if self.counter == "list" else self.count % 30 == 0:
                note(FLUSHES, self.queue.clear())
            return self.layer(x)
    """
    )
    done = in_process.net(net, f"model.kwargs.counter={counter}", "task=train", "measure.warmup_calls=70")
    assert len(witnessed(in_process).FLUSHES) >= 4
    assert "`queue` grows from call to call and cannot safely be put back" in done.said


@pytest.mark.parametrize("holder", ["[]", "{'past': []}", "DynamicCache()"])
def test_a_cache_among_the_arguments_is_put_back(in_process, holder):
    net = (
        WITNESS
        + f"""
    from transformers import DynamicCache

    class build(nn.Module):
        def forward(self, x, cache):
            if isinstance(cache, DynamicCache):
                keys = cache.update(x[None, None], x[None, None], 0)[0][0, 0]
            else:
                pieces = cache if isinstance(cache, list) else cache["past"]
                pieces.append(x)
                keys = torch.cat(pieces)
            note(SIZES, len(keys))
            return keys.sum(0)

    def inputs(batch_size):
        return torch.randn(batch_size, 16), {holder}
    """
    )
    done = in_process.net(net, "mode=eager,trace")
    assert set(witnessed(in_process).SIZES) == {8}
    assert done.statuses == {"eager": "ok", "trace": "wrong"}, done
    assert "the model changes its arguments, so they were put back" in done.said


def test_a_model_may_use_its_arguments_up_or_scribble_on_them(in_process):
    net = """
        class build(nn.Module):
            def forward(self, batch, callback):
                batch["hidden"] = callback(batch.pop("x"))
                return batch["hidden"] + 1

        def inputs(batch_size):
            return {"x": torch.randn(batch_size, 16)}, torch.tanh
    """
    done = in_process.net(net, "mode=eager,trace")
    assert done.statuses == {"eager": "ok", "trace": "ok"}, done
    assert "args[1] (builtin_function_or_method) cannot be inspected" in done.said


STREAM = """
    class build(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer, self.calls, self.mean = nn.Linear(16, 4), 0, torch.zeros(4)

        def forward(self, x):
            self.calls += 1
            y = self.layer(x)
            self.mean.lerp_(y.detach().mean(0), 0.1)
            return y - self.mean
"""


def test_modes_that_carry_the_state_match_from_its_beginning(in_process):
    in_process.add_modes(
        """
        import copy

        def warmed(model, example):
            model(*example.args)
            return model

        def copied(model, example):
            return copy.deepcopy(model)

        def scripted_and_frozen(model, example):
            return torch.jit.freeze(torch.jit.script(model))
        """,
        *("warmed", "copied", "scripted_and_frozen"),
    )
    done = in_process.net(STREAM, "mode=eager,script,warmed,copied,scripted_and_frozen", "mode.reload=false,true")
    assert set(done.statuses.values()) == {"ok"}, done
    assert {cell.check.method for cell in done.cells.values() if cell.check} == {"close"}
    assert "updates" not in done.said


def test_a_trace_that_does_not_count_says_so(in_process):
    assert "trace: eager updates `calls` and this mode does not" in in_process.net(STREAM, "mode=eager,trace").said
