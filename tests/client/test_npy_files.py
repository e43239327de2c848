"""Files that NumPy really writes reach the server unchanged, and NumPy reads what comes back."""

import io
import pickle
import subprocess

import numpy as np
import pytest
from client.harness import ramp
from tritonclient.utils import deserialize_bytes_tensor, np_to_triton_dtype

NUMBERS = ["?", "u1", "u2", "u4", "u8", "i1", "i2", "i4", "i8", "f2", "f4", "f8"]


def saved(array, save=np.save, **options):
    file = io.BytesIO()
    save(file, array, **options)
    return file.getvalue()


@pytest.mark.parametrize("dtype", NUMBERS)
@pytest.mark.parametrize(("byte_order", "order"), [("<", "C"), (">", "F")])
def test_every_number_type(echo, cli, dtype, byte_order, order):
    x = (np.arange(11 * 3 * 2).reshape(11, 3, 2) % 7 * 37).astype(dtype)
    echo.datatype, echo.shape = np_to_triton_dtype(x.dtype), [-1, 3, 2]
    y = cli.infer("m", x.astype(byte_order + dtype, order=order), "--concurrency=1")
    assert b"".join(request.raw_input_contents[0] for request in echo.requests) == x.tobytes()
    np.testing.assert_array_equal(y, x, strict=True)


@pytest.mark.parametrize("dtype", ["<U", ">U", "S"])
def test_strings_travel_as_utf8(echo, cli, dtype):
    text = np.array([["plain", ""], ["naïve €", "a\0b"], ["🙂", " x "]])
    encoded = np.strings.encode(text, "utf-8")
    x = encoded if dtype == "S" else text.astype(f"{dtype}7", order="F")
    echo.datatype, echo.shape = "BYTES", [-1, 2]
    y = cli.infer("m", x, "--rows-per-request=2", "--concurrency=1")
    sent = deserialize_bytes_tensor(echo.requests[0].raw_input_contents[0])
    assert list(sent) == encoded[:2].ravel().tolist()
    np.testing.assert_array_equal(y, encoded, strict=True)


def test_bfloat16_is_two_opaque_bytes(echo, cli):
    echo.datatype = "BF16"
    x = np.arange(8, dtype=np.uint16).reshape(2, 4)
    np.testing.assert_array_equal(cli.infer("m", x.view("V2")).view(np.uint16), x)


@pytest.mark.parametrize("shape", [(), (0,), (5,), (3, 0, 2)])
def test_scalars_vectors_and_empty_arrays(echo, cli, shape):
    echo.max_batch_size, echo.shape = 0, [-1] * len(shape)
    x = np.full(shape, 1.5, np.float32)
    np.testing.assert_array_equal(cli.infer("m", x), x, strict=True)


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_every_format_version_through_pipes(cli, version):
    arguments = ["infer", "m", "-i", "/dev/stdin", "-o", "/dev/stdout"]
    with cli.start(*arguments, stdin=subprocess.PIPE) as process:
        output, _ = process.communicate(saved(ramp(20), np.lib.format.write_array, version=version))
    np.testing.assert_array_equal(np.load(io.BytesIO(output)), ramp(20))


UNUSABLE = {
    "zip archive": saved(ramp(1), np.savez),
    "it is a pickle": pickle.dumps(ramp(1)),
    "not a .npy file": saved(ramp(1), np.savetxt),
    "pickled Python objects": saved(np.array([{}])),
    "structured array": saved(np.zeros(2, [("é", "f4"), ("b", "i2")])),
    "its type is '<c8'": saved(np.zeros(2, np.complex64)),
    "its type is '<M8[s]'": saved(np.zeros(2, "datetime64[s]")),
    "it was cut short": saved(ramp(2))[:-1],
    "holds several arrays": saved(ramp(1)) * 2,
}


@pytest.mark.parametrize("message", UNUSABLE)
def test_an_unusable_file_is_called_what_it_is(echo, cli, message):
    (cli.folder / "x.npy").write_bytes(UNUSABLE[message])
    error = cli.error("infer", "m", "-i", "x.npy")
    assert error.startswith("fuseserve-client: x.npy: ")
    assert message in error
    assert not echo.requests


def test_an_output_may_replace_its_input_through_a_link(echo, cli):
    def zero(response, _):
        response.raw_output_contents[0] = bytes(len(response.raw_output_contents[0]))

    echo.tamper = zero
    (cli.folder / "seed=1").mkdir()
    cli.save("seed=1/x.npy", ramp(40))
    (cli.folder / "link.npy").symlink_to("seed=1/x.npy")
    cli.run("infer", "m", "-i", "./seed=1/x.npy", "-o", "y=link.npy", "--concurrency=1")
    assert echo.requests[-1].raw_input_contents[0] == ramp(40)[32:].tobytes()
    np.testing.assert_array_equal(cli.load("seed=1/x.npy"), np.zeros((40, 4)))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-i", "absent.npy"], "cannot read absent.npy: No such file"),
        (["-i", "."], "cannot read .: Is a directory"),
        (["-i", "x.npy", "-o", "absent/y.npy"], "cannot write absent/y.npy: No such file"),
        (["-i", "x.npy", "-o", "/dev/full"], "cannot write /dev/full: No space left"),
        (["-i", "z=x.npy"], "model 'm' has no input 'z'; it has 'x'"),
        (["-i", "x.npy", "-o", "z=y.npy"], "model 'm' has no output 'z'; it has 'y'"),
        (["-i", "x.npy", "-o", "y.npy", "-o", "./y.npy"], "two outputs would be written to"),
        ([], "input 'x' of model 'm' is missing"),
    ],
)
def test_bad_paths_and_names(cli, arguments, message):
    cli.save("x.npy", ramp(2))
    assert message in cli.error("infer", "m", *arguments)
    assert cli.files() == ["x.npy"]
