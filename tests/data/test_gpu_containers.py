"""Arrays and frames of other GPU libraries give the model of the same numbers in NumPy."""

import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import gpuboost
from gpuboost.backends.select import is_device_array
from gpuboost.data.input.containers import read_source
from gpuboost.data.input.cudf_frames import stays_on_gpu
from tests.emulator import UserArray
from tests.emulator.memory import InterfaceArray

RANDOM = np.random.default_rng(0)
FEATURES = RANDOM.integers(-100, 100, size=(120, 3)).astype(np.float32) / 4  # exact in bfloat16
CLASSES = (FEATURES[:, 0] > FEATURES[:, 1]) * (2**60 + 1)  # which a float would round
EVERY_BFLOAT16 = (np.arange(1 << 16, dtype=np.uint32) << 16).view(np.float32).reshape(-1, 4)


def fit(features, labels=CLASSES, device="cuda"):
    model = gpuboost.XGBClassifier(n_estimators=2, max_depth=2, device=device)
    return model.fit(features, labels)


def assert_read_as_numpy(features, labels, plain=FEATURES):
    model, expected = fit(features, labels), fit(plain)
    assert model.classes_.tolist() == [0, 2**60 + 1]
    assert model.get_booster().save_raw() == expected.get_booster().save_raw()


class Tensor(UserArray):
    """A bfloat16 tensor of torch's, on a GPU or, with `on_host`, not."""

    def __init__(self, numbers, on_host=False):
        super().__init__((np.float32(numbers).view(np.uint32) >> 16).astype(np.int16))
        self.dtype, self.on_host = "torch.bfloat16", on_host

    def __dlpack_device__(self):
        return (1, 0) if self.on_host else (2, 0)

    def view(self, dtype):
        return self.host.view(dtype) if self.on_host else UserArray(self.host.view(dtype))


@pytest.fixture
def stand_in_torch(monkeypatch):
    torch = SimpleNamespace(int16=np.int16, is_tensor=lambda value: isinstance(value, Tensor))
    torch.Tensor = Tensor  # SciPy and scikit-learn look for it
    monkeypatch.setitem(sys.modules, "torch", torch)


@pytest.mark.parametrize("on_host", [False, True])
def test_every_bfloat16_is_read_exactly(emulator, stand_in_torch, on_host):
    read = read_source(Tensor(EVERY_BFLOAT16, on_host)).table().to_numpy()
    assert read.dtype == np.float32
    assert_array_equal(read.view(np.uint32), EVERY_BFLOAT16.view(np.uint32))


@pytest.mark.parametrize("on_host", [False, True])
def test_missing_is_rounded_as_the_bfloat16_cells_were(emulator, stand_in_torch, on_host):
    source = read_source(Tensor([[-1000, -996, 1]], on_host), missing=-999)
    assert_array_equal(source.table().to_numpy(), [[np.nan, -996, 1]])


def test_bfloat16_features_and_classes_fit(emulator, stand_in_torch):
    classes = np.float32(CLASSES > 0)
    models = fit(Tensor(FEATURES), Tensor(classes)), fit(FEATURES, classes)
    assert models[0].get_booster().save_raw() == models[1].get_booster().save_raw()


@pytest.mark.parametrize("order", "CF")
def test_the_cuda_array_interface_is_enough(to_device, to_host, order):
    def bare(host):
        array = to_device(host)
        return InterfaceArray(getattr(array, "host", array))

    features = bare(np.asarray(FEATURES, order=order))
    assert read_source(features).numbers.device == "cuda:0"
    assert_read_as_numpy(features, bare(CLASSES))
    assert_array_equal(to_host(fit(FEATURES).predict(features)), fit(FEATURES).predict(FEATURES))


@pytest.mark.parametrize("entry", [{"mask": object()}, {"typestr": "<M8[ns]"}])
def test_a_series_with_nulls_or_dates_is_no_plain_array(entry):
    interface = InterfaceArray(FEATURES).__cuda_array_interface__ | entry
    assert not is_device_array(SimpleNamespace(__cuda_array_interface__=interface))


@pytest.mark.parametrize("fitted_on", ["cpu", "cuda"])
def test_labels_that_cannot_export_a_host_copy_are_downloaded(emulator, fitted_on):
    assert fit(FEATURES, UserArray(CLASSES), fitted_on).classes_.tolist() == [0, 2**60 + 1]


class GpuFrame:
    """The part of a cuDF frame or series that does not lead to the host."""

    def __init__(self, frame):
        self._frame = frame

    def __getattr__(self, name):
        if name not in ("shape", "dtype", "dtypes", "columns", "count", "min", "max"):
            raise AttributeError(name)
        return getattr(self._frame, name)

    def __getitem__(self, names):
        return GpuFrame(self._frame[names])

    @property
    def cat(self):
        own = self._frame.cat
        codes = GpuCodes(np.ma.masked_less(own.codes.to_numpy(), 0).astype(np.uint32))
        return SimpleNamespace(
            categories=GpuIndex(own.categories), ordered=own.ordered, codes=codes
        )

    def astype(self, dtype):
        return GpuFrame(self._frame.astype(dtype))

    def to_cupy(self, na_value):
        return UserArray(self._frame.to_numpy(na_value=na_value))


class GpuCodes:
    """cuDF's codes are unsigned, and null where the category is."""

    def __init__(self, codes):
        self._codes = codes

    def astype(self, dtype):
        return GpuCodes(self._codes.astype(dtype))

    def fillna(self, value):
        return GpuCodes(self._codes.filled(value))

    def to_cupy(self):
        assert not np.ma.is_masked(self._codes)
        return UserArray(self._codes)


class GpuIndex:
    def __init__(self, index):
        self._index = index

    def __getitem__(self, part):
        return GpuIndex(self._index[part])

    def to_pandas(self):
        return self._index


@pytest.fixture
def cudf(monkeypatch):
    module = SimpleNamespace(DataFrame=GpuFrame, Series=GpuFrame, Index=GpuFrame)
    monkeypatch.setitem(sys.modules, "cudf", module)


def with_categories(frame):
    words = pd.Series(np.arange(120) % 30).map("w{}".format).mask(np.arange(120) % 7 == 0)
    sizes = pd.Categorical.from_codes(np.arange(120) % 4 - 1, ["S", "M", "L", "XL"], ordered=True)
    return frame.assign(word=words, size=sizes, shop=pd.Categorical(np.arange(120) % 5))


def mixed_numbers():
    frame = pd.DataFrame(FEATURES, columns=["a", "b", "c"])
    return frame.assign(c=frame.c.mask(frame.c > 9), count=np.arange(120) + 2**24, odd=frame.a > 0)


def test_a_cudf_frame_of_numbers_stays_on_the_gpu(emulator, cudf):
    frame = mixed_numbers()
    assert read_source(GpuFrame(frame)).numbers.device == "cuda:0"
    assert_read_as_numpy(GpuFrame(frame), CLASSES, frame)


@pytest.mark.parametrize("first", ["a", "word"])
def test_a_cudf_frame_with_categories_stays_on_the_gpu(emulator, cudf, first):
    frame = with_categories(mixed_numbers()).loc[:, first:]
    assert all(each.row_codes.gpu for each in read_source(GpuFrame(frame)).coded.values())
    assert read_source(GpuFrame(frame)).schema == read_source(frame).schema
    assert_read_as_numpy(GpuFrame(frame), CLASSES, frame)


@pytest.mark.parametrize(
    "column", [np.arange(120) + 2**60, pd.Categorical(pd.date_range("2026", periods=120))]
)
def test_long_ids_and_dates_in_a_cudf_frame_are_left_to_the_host(cudf, column):
    assert not stays_on_gpu(GpuFrame(mixed_numbers().assign(other=column)))


@pytest.mark.gpu
def test_cudf_itself():
    cudf, frame = pytest.importorskip("cudf"), mixed_numbers()
    assert read_source(cudf.from_pandas(frame)).numbers.device == "cuda:0"
    assert_read_as_numpy(cudf.from_pandas(frame), cudf.Series(CLASSES), frame)
    frame = with_categories(frame)
    assert read_source(cudf.from_pandas(frame)).numbers.device == "cuda:0"
    assert_read_as_numpy(cudf.from_pandas(frame), cudf.Series(CLASSES), frame)


@pytest.mark.gpu
def test_numba_itself():
    cuda = pytest.importorskip("numba.cuda")
    assert read_source(cuda.to_device(FEATURES)).numbers.device == "cuda:0"
    assert_read_as_numpy(cuda.to_device(FEATURES), cuda.to_device(CLASSES))


@pytest.mark.gpu
@pytest.mark.parametrize("place", ["cpu", "cuda"])
def test_torch_itself(place):
    torch = pytest.importorskip("torch")
    features = torch.from_numpy(FEATURES).to(place, torch.bfloat16).requires_grad_()
    assert_read_as_numpy(features, torch.from_numpy(CLASSES).to(place))
