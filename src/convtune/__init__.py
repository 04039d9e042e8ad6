"""convtune finds the fastest correct convolution algorithm for a GPU, and launches it."""

from convtune.client.answers import Answer
from convtune.client.api import Client, Job
from convtune.client.report import Report
from convtune.client.training import disable, enable, paused, report, wait
from convtune.client.transport import ServiceError
from convtune.tuner.errors import ConvtuneError, InvalidInputError, LoadError
from convtune.tuner.launch import Launch, load

__all__ = [
    "Answer",
    "Client",
    "ConvtuneError",
    "InvalidInputError",
    "Job",
    "Launch",
    "LoadError",
    "Report",
    "ServiceError",
    "disable",
    "enable",
    "load",
    "paused",
    "report",
    "wait",
]
