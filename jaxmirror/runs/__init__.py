"""Loops that play an optimizer against a stream of losses."""

from jaxmirror.runs.bandit import BanditRun, run_bandit
from jaxmirror.runs.online import OnlineRun, run_online
from jaxmirror.runs.regret import regret
from jaxmirror.runs.stochastic import StochasticRun, run_stochastic

__all__ = [
    "BanditRun",
    "OnlineRun",
    "StochasticRun",
    "regret",
    "run_bandit",
    "run_online",
    "run_stochastic",
]
