"""Other libraries' arrays, graphs and models. None of those libraries is imported before it is met."""

from typing import Any

from poolkit.api.call import WRAPPERS


def _dask(*arguments: Any) -> Any:
    from poolkit.integrations.dask.call import call

    return call(*arguments)


def _xarray(*arguments: Any) -> Any:
    from poolkit.integrations.xarray.call import call

    return call(*arguments)


def register() -> None:
    WRAPPERS.update(dask=_dask, xarray=_xarray)
