"""Worker tasks: instantiate an algorithm, fit it, and serialize its result."""

from typing import Any, cast

from pydantic import ValidationError

from eduwatch.api import details
from eduwatch.api.algorithms import Algorithm, Predictor
from eduwatch.api.dataset import Dataset
from eduwatch.api.kinds import KINDS
from eduwatch.config.loader import format_validation_error
from eduwatch.errors import Problem
from eduwatch.runner.loader import LoadedPlugin, compute_code_checksum
from eduwatch.runner.protocol import Packet
from eduwatch.runner.serialization import pack_frames, unpack_datasets
from eduwatch.runner.worker import seed_globals


def validate_params(loaded_plugin: LoadedPlugin, packet: Packet) -> Packet:
    """Worker task: raise `Problem` if the algorithm rejects the parameters in `packet`."""
    create_algorithm(loaded_plugin, packet)
    return Packet({})


def fit_model(loaded_plugin: LoadedPlugin, packet: Packet) -> Packet:
    """Worker task: fit the first dataset in `packet`, and return the result and the effective parameters."""
    algorithm = create_algorithm(loaded_plugin, packet)
    params = dump_params(algorithm)
    payload = fit_and_serialize(algorithm, *unpack_datasets(packet))
    return Packet(payload.header | {"params": params}, payload.body)


def create_algorithm(loaded_plugin: LoadedPlugin, packet: Packet) -> Algorithm:
    """Instantiate the algorithm that `packet` names, after verifying the checksum of `loaded_plugin`."""
    name = packet.header["name"]
    if compute_code_checksum(loaded_plugin.code) != packet.header["code"]:
        raise Problem(
            f"The code of {name} has changed since it was found; "
            "start eduwatch again, and on a cluster install the same version everywhere."
        )
    return configure_algorithm(loaded_plugin.algorithms[name], packet.header["params"])


def configure_algorithm(algorithm: type[Algorithm], params: dict[str, Any]) -> Algorithm:
    """Instantiate the class `algorithm` with `params`, or raise `Problem` for an invalid parameter."""
    try:
        return algorithm.model_validate(params)
    except ValidationError as error:
        raise Problem(
            f"The parameters of {algorithm.name}{format_validation_error(error.errors()[0])}"
        ) from None


def dump_params(algorithm: Algorithm) -> dict[str, Any]:
    """Return the parameters of `algorithm` as JSON values that `configure_algorithm` accepts."""
    return algorithm.model_dump(mode="json", by_alias=True, round_trip=True, warnings=False, fallback=repr)


def fit_and_serialize(algorithm: Algorithm, data: Dataset, scored: Dataset | None = None) -> Packet:
    """Fit `algorithm` on `data` and serialize the result. `result_validation` validates its values.

    A `Predictor` predicts the rows of `scored`, by default those of `data`.
    """
    kind, frame = KINDS[algorithm.kind], (scored or data).frame.copy(deep=False)
    seed_globals(algorithm.seed)
    if scored and isinstance(algorithm, Predictor):
        method, result = "fit_predict", cast(object, algorithm.fit_predict(data, scored))
    else:
        method, result = "fit", algorithm.fit(data)
    if not isinstance(result, kind.result_class):
        returned_type = "None" if result is None else f"a {type(result).__name__}"
        raise Problem(f"{method} returned {returned_type}; return eduwatch.{kind.result_class.__name__}.")
    encoded_details = details.details_to_json(result.details)
    header, columns = kind.encode(result, frame)
    return Packet(
        header | {"details": encoded_details}, pack_frames(columns) if len(columns.columns) else b""
    )
