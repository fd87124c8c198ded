"""Reads the flags that give a time, either as a date or as a span from now."""

import re
from datetime import datetime, timedelta, tzinfo

from sandpool.errors import ConfigError

_UNIT_S = {"s": 1, "m": 60, "h": 3600, "d": 86400}


def span_or_moment(flag: str, text: str, zone: tzinfo | None) -> timedelta | datetime:
    """A date without a time zone is in `zone`, or if that is None, in the local one."""
    try:
        if span := re.fullmatch(r"(\d{1,5}(?:\.\d+)?)([smhd])", text):
            return timedelta(seconds=float(span[1]) * _UNIT_S[span[2]])
        moment = datetime.fromisoformat(text)
        return moment.replace(tzinfo=moment.tzinfo or zone).astimezone(zone)
    except (ValueError, OverflowError):
        raise ConfigError(
            f"{flag} is wrong: give a span such as 30m, 12h or 90d, or a date such as 2031-06-30 "
            "or 2031-06-30T18:00+02:00."
        ) from None
