"""Sends NumPy arrays with tritonclient."""

import tritonclient.grpc as triton
from tritonclient.utils import np_to_triton_dtype


def infer_arrays(client, model, **arrays):
    """The outputs of one request, by name."""
    inputs = [
        triton.InferInput(name, array.shape, np_to_triton_dtype(array.dtype)).set_data_from_numpy(
            array
        )
        for name, array in arrays.items()
    ]
    result = client.infer(model, inputs)
    return {output.name: result.as_numpy(output.name) for output in result.get_response().outputs}
