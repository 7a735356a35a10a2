"""Whole sweeps on the simulated GPU: the real scheduler, replicates, checks and output."""

from types import SimpleNamespace

import pytest
import torch

from runner.ways.runtimes import onnx
from runner.ways.runtimes.onnx import Onnx
from runner.ways.way import Example
from runner.worker import cuda
from runner.worker.check import tf32
from runner.worker.error_status import classify_error
from tests.support import forks
from tests.support.project import ONCE
from tests.support.simulated_gpu import OUT_OF_MEMORY, Card

pytestmark = pytest.mark.filterwarnings("ignore")

# At a scale of 1,000, a row's activations take 62.5 MB.
WIDE = """
class Wide(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv1d(1, 1024, 1, bias=False)
    def forward(self, x):
        return self.conv(x[:, None]).amax(1)
build = Wide
"""
# At that scale its weights take 7,800 MB, and its activations next to nothing.
HEAVY = """
class Heavy(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Parameter(torch.randn(128_000, 16))
    def forward(self, x):
        torch.rand(1)  # so the baseline's recording cannot stand in for a reference
        return x * self.table[0] if x[0, 0] > BRANCH else -x
build = Heavy
"""
RESNET = "model=resnet18", "model.input_shape=[3,32,32]", "mode=eager,freeze"
# For steps on small tensors. On a faster card a turn takes thousands of them, and each is simulated in Python.
SLOW = 1000  # ns a byte


@pytest.fixture
def card(in_process, monkeypatch):
    def install(**traits):
        in_process.card = Card(monkeypatch, **traits)
        return in_process.card

    return install


def codes(cell):
    return [finding.code for finding in cell.findings]


def test_training_is_timed_by_the_device_and_the_illusion_is_shown(in_process, card):
    card(ns_per_byte=SLOW)
    net = "build = lambda: nn.Sequential(nn.Linear(16, 256), nn.BatchNorm1d(256), nn.Linear(256, 256))"
    found = in_process.net(net, "task=train", "task.optimizer=adam", "mode=eager,trace,script")
    eager = found.cells["eager"]
    assert set(found.statuses.values()) == {"ok"}, found
    assert sum(eager.phases_ms.values()) == pytest.approx(eager.step_ms.median, rel=0.02)
    assert eager.unsynchronized_phases_ms["backward"] < 0.1 * eager.phases_ms["backward"]
    assert "unsynchronized_timing" in codes(eager)
    assert found.cells["trace"].check.compared == ["outputs", "gradients", "buffers", "weight updates"]


def test_right_results_pass_under_tf32_and_the_output_names_it(in_process, card):
    card(ns_per_byte=SLOW)
    found = in_process.sweep(*RESNET, "seed=0", *ONCE)
    assert found.statuses["freeze"] == "ok", found
    assert 1e-4 < found.cells["freeze"].check.largest_error < found.cells["freeze"].check.tf32_tolerance == 0.02
    assert "the GPU computes in TF32, so errors up to 2% pass" in found.said


@pytest.mark.parametrize(
    ("layer", "capability", "error", "status"),
    [
        ("nn.Conv1d(8, 8, 3)", (8, 0), 0.005, "ok"),
        ("nn.Conv1d(8, 8, 3)", (8, 0), 0.05, "wrong"),
        ("nn.Conv1d(8, 8, 3)", (7, 5), 0.005, "wrong"),
        ("nn.Linear(16, 16)", (8, 0), 0.005, "wrong"),
    ],
)
def test_tf32s_tolerance_holds_only_where_it_is_used(in_process, card, layer, capability, error, status):
    card(capability=capability, ns_per_byte=SLOW)
    in_process.add_modes(f"def off(model, example):\n    return lambda x: model(x) * {1 + error}", "off")
    assert in_process.net(f"build = lambda: {layer}", "mode=eager,off").statuses["off"] == status


def test_tf32_is_a_lossy_way_that_a_limit_catches(in_process, card):
    card(ns_per_byte=SLOW)
    found = in_process.net("build = lambda: nn.Linear(16, 16)", "tf32=auto,false,true", "limit.error=1e-5")
    assert list(found.statuses.values()) == ["ok", "ok", "wrong"], found
    assert found.cells["tf32=true"].environment["flags"]["matmul_precision"] == "high"


def test_results_that_change_under_cudnn_benchmark_are_shown_to_differ(in_process, card):
    card(ns_per_byte=SLOW)
    net = "class build(nn.Conv1d):\n    forward = lambda self, x: x * (1 + torch.backends.cudnn.benchmark)"
    sizes = "+model.kwargs={in_channels:1,out_channels:1,kernel_size:1}"
    assert in_process.net(net, sizes, "cudnn_benchmark=auto,true").cells["cudnn_benchmark=true"].differs


@pytest.mark.parametrize(("rows", "together"), [(8, 3), (32, 2), (64, 1)])
def test_device_memory_decides_the_heats(in_process, card, rows, together):
    gpu = card(scale=1000, total_mb=13_000)
    found = in_process.net(WIDE, f"batch_size={rows}", "label=a,b,c")
    assert set(found.statuses.values()) == {"ok"}, found
    assert (gpu.most_contexts, gpu.slow_plans_timed, found.cells["c"].took_turns) == (together, 0, together > 1)
    assert found.cells["c"].speedup.value == pytest.approx(1, abs=0.001)
    assert in_process.cold_starts == 3


def test_a_larger_cell_is_not_timed_with_the_slow_plan_that_it_got_beside_a_smaller_one(in_process, card):
    gpu = card(scale=1000, total_mb=12_000)
    found = in_process.net(WIDE, "batch_size=24,72", "versus=[batch_size]")
    assert set(found.statuses.values()) == {"ok"}, found
    assert gpu.slow_plans_timed == 0
    assert found.cells["batch_size=72"].speedup.value == pytest.approx(1 / 3, rel=0.02)


def test_a_cell_that_fills_the_device_alone_says_so(in_process, card):
    card(scale=1000, total_mb=6000)
    assert "device_nearly_full" in codes(in_process.net(WIDE, "batch_size=64").cells["eager"])


@pytest.mark.parametrize(
    "message",
    [
        OUT_OF_MEMORY,
        "cuDNN error: CUDNN_STATUS_INTERNAL_ERROR",
        "cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED",
        "CUDA error: CUBLAS_STATUS_NOT_INITIALIZED when calling `cublasCreate(handle)`",
        "GET was unable to find an engine to execute this computation",
        "run_func_( container_handle_, input_handles.data()) API call failed at model_container_runner.cpp, line 145",
    ],
)
def test_each_librarys_words_for_a_full_device_mean_oom_only_for_a_cell_that_does_not_fit_alone(
    in_process, card, message
):
    card(scale=8000, ns_per_byte=SLOW, message=message)
    found = in_process.net(WIDE, "batch_size=8,15,50", "versus=[batch_size]")
    assert list(found.statuses.values()) == ["ok", "ok", "oom"], found


def test_those_words_on_an_empty_device_are_a_failure(in_process, card):
    card()
    model = (
        "class build(nn.Module):\n    def forward(self, x):\n        raise RuntimeError('CUDNN_STATUS_INTERNAL_ERROR')"
    )
    assert in_process.net(model).statuses == {"eager": "failed"}


@pytest.mark.parametrize(("branch", "status"), [(-100, "ok"), (0, "wrong")])
def test_a_reference_that_does_not_fit_goes_to_the_cpu_and_still_finds_a_fault(in_process, card, branch, status):
    card(scale=1000, total_mb=12_000, ns_per_byte=SLOW)
    found = in_process.net(HEAVY.replace("BRANCH", str(branch)), "mode=eager,trace")
    assert found.statuses == {"eager": "ok", "trace": status}, found
    assert status == "wrong" or "eager ran on the CPU for this check" in found.said


@pytest.mark.parametrize(("limit", "status"), [("null", "ok"), ("0.1", "wrong")])
def test_or_is_left_out_with_a_note_and_the_timing_stays(in_process, card, limit, status):
    card(scale=1000, total_mb=12_000, ns_per_byte=SLOW)
    in_process.has_room = lambda for_mb: False
    found = in_process.net(HEAVY.replace("BRANCH", "0"), "mode=eager,trace", f"limit.error={limit}")
    assert found.statuses["trace"] == status, found
    if status == "ok":
        assert found.cells["trace"].speedup and "match" not in found.said
        assert "The results of trace were not checked" in found.said


def test_a_check_that_fits_only_alone_costs_no_turns(in_process, card):
    card(scale=1000, total_mb=20_000, ns_per_byte=SLOW)
    trace = in_process.net(HEAVY.replace("BRANCH", "-100"), "mode=trace,eager").cells
    assert (trace["eager"].took_turns, trace["trace"].check.method) == (True, "close")
    assert not any("CPU" in caveat for caveat in trace["trace"].check.caveats)


def test_peak_memory_is_the_steps_own(in_process, card):
    card()
    in_process.add_modes(
        "def tuning(model, example):\n    example.args[0].new_zeros(2**22)\n    return model", "tuning"
    )
    model = WIDE.replace(".amax(1)", ".sin().sum(1)")
    cells = in_process.net(model, "batch_size=16", "mode=eager,tuning", "requires_grad=params").cells
    for cell in cells.values():  # two tensors of 1 MB; the last step's graph would keep a third
        assert (cell.peak_device_memory_mb, cell.peak_device_reserved_mb) == pytest.approx((2, 2), abs=0.1)


def test_the_phases_pass_does_not_hold_the_last_output(in_process, card):
    gpu, peaks = card(), []
    launch = gpu.launch
    gpu.launch = lambda ns: (peaks.append(Card.current.allocated), launch(ns))
    in_process.net(WIDE.replace(".amax(1)", ".sin().sum(1)"), "batch_size=16", "requires_grad=params")
    assert max(peaks) / 2**20 == pytest.approx(2, abs=0.1)


def test_a_mode_that_kills_the_context_does_not_get_the_model_blamed(in_process, card):
    card(ns_per_byte=SLOW)
    in_process.add_modes(
        """
        from tests.support.simulated_gpu import Card
        def faulting(model, example):
            Card.current.is_dead = True
            return model
        """,
        "faulting",
    )
    cells = in_process.net("build = lambda: nn.Linear(16, 4)", "mode=eager,faulting").cells
    assert (cells["eager"].status, cells["faulting"].status) == ("ok", "failed")
    assert cells["faulting"].reason.startswith("a kernel faulted under mode=faulting")


@pytest.mark.parametrize(
    ("use", "place"),
    [("nn.utils.rnn.pack_padded_sequence(x, lengths, True, False)", "cpu"), ("x * lengths[:, None, None]", "cuda")],
)
def test_lengths_stay_on_the_cpu_only_where_they_must(in_process, card, use, place):
    card(ns_per_byte=SLOW)
    found = in_process.net(
        f"""
        class build(nn.Module):
            def __init__(self):
                super().__init__()
                self.rnn = nn.GRU(4, 4, batch_first=True)
            def forward(self, x, labels, lengths):
                output = self.rnn({use})[1]
                assert (labels.device.type, lengths.device.type) == ("cuda", "{place}")
                return output
        def inputs(size):
            return torch.randn(size, 5, 4), torch.ones(size, dtype=torch.int64), torch.randint(1, 6, (size,))
        """
    )
    assert found.statuses == {"eager": "ok"}, found


def test_input_grad_does_not_read_a_loss_that_a_cuda_graph_has_written_over(in_process):
    in_process.add_modes(
        """
        def replaying(model, example):
            outputs = []
            def call(x):
                for earlier in outputs:
                    earlier.data.fill_(float("nan"))
                outputs[:] = [model(x)]
                return outputs[0]
            return call
        """,
        "replaying",
    )
    model = "class build(nn.Linear):\n    def __init__(self):\n        super().__init__(16, 1)\n"
    model += "    def forward(self, x):\n        return super().forward(x).square().mean()"
    found = in_process.net(model, "task=input_grad", "task.samples=16", "mode=replaying")
    assert found.statuses == {"replaying": "ok"}, found


@pytest.mark.parametrize(("precision", "operators"), [("tf32", 3), ("ieee", 2)])
def test_tf32_is_read_from_the_new_flags_too(monkeypatch, precision, operators):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (9, 0))
    torch.backends.cuda.matmul.fp32_precision = precision
    try:
        assert len(tf32._enabled_operators(torch.device("cuda"))) == operators
    finally:
        torch.backends.cuda.matmul.fp32_precision = "none"


@pytest.mark.parametrize(
    "setting",
    [
        "torch.backends.fp32_precision = 'tf32'",
        "torch.backends.cudnn.conv.fp32_precision = 'ieee'",
        "torch.set_float32_matmul_precision('high')",
    ],
)
def test_tf32_can_be_switched_and_a_model_exported_however_the_user_has_set_it(setting):
    script = f"""
import contextlib, torch
from runner.ways.runtimes.export import exported
from runner.ways.settings.process import CudaFlag
from runner.ways.way import Example
{setting}
exported(torch.nn.Linear(2, 2), Example((torch.ones(1, 2),), {{}}, False))
for is_on in False, True:
    with contextlib.ExitStack() as undo:
        CudaFlag("tf32", is_on).set_flags(undo)
        print(torch.get_float32_matmul_precision(), torch.backends.cudnn.allow_tf32)
"""
    assert forks.run_with_torch("-c", script).stdout.split() == ["highest", "False", "high", "True"]


def test_memory_outside_torchs_allocator_counts_against_a_limit(in_process, card):
    card(ns_per_byte=SLOW)
    taking = """
    from tests.support.simulated_gpu import Card
    def taking(model, example):
        Card.current.outside = 3000 * 2**20
        return model
    """
    in_process.add_modes(taking, "taking")
    found = in_process.net("build = lambda: nn.Linear(16, 16)", "mode=taking,eager", "label=a,b")
    assert sorted(round(cell.peak_mb) for cell in found.cells.values()) == [0, 0, 3000, 3000]


@pytest.mark.parametrize(
    ("message", "status", "reason"),
    [
        ("CUDA error: out of memory", "oom", "out of memory"),
        ("[ONNXRuntimeError] : 6 : Failed to allocate memory for requested buffer of size 8", "oom", "Failed to"),
        ("self.size(0) needs to be greater than 16, but got 1", "unsupported", "more than 16 rows"),
    ],
)
def test_the_libraries_errors_get_their_status(monkeypatch, message, status, reason):
    monkeypatch.setattr(cuda, "is_dead", lambda: message.startswith("CUDA"))
    found = classify_error(RuntimeError(message), None, None)
    assert found.status == status and reason in found.reason


def test_onnx_runtime_on_cuda_has_tf32_where_eager_has_and_refuses_int8(monkeypatch, tmp_path):
    monkeypatch.setattr(Onnx, "_provider", lambda self: "CUDAExecutionProvider")
    monkeypatch.setattr(onnx, "as_onnx", lambda *_: SimpleNamespace(save=lambda file: None))
    asked = []

    def session(file, options, providers, **_):
        asked.append(providers[0][1]["use_tf32"])
        raise InterruptedError

    monkeypatch.setattr(onnx.import_onnxruntime(), "InferenceSession", session)
    example = Example((torch.ones(1, 4, 4),), {}, False)
    convolving, linear = torch.nn.Conv1d(4, 4, 3), torch.nn.Linear(4, 4)
    for number, (model, setting) in enumerate([(convolving, "auto"), (convolving, False), (linear, "auto")]):
        runtime, file = Onnx("cuda:0", 1, "none", setting), tmp_path / f"{number}.onnx"
        runtime.save(runtime.prepare(model.requires_grad_(False), example), file)
        with pytest.raises(InterruptedError):
            runtime.load(file)
    assert asked == [1, 0, 0]
    with pytest.raises(NotImplementedError, match="on the CPU"):
        Onnx("cuda:0", 1, "int8", "auto").prepare(linear, example)
