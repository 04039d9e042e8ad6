"""Which values of an engine's knob are worth trying."""

_TRY_ALL_UP_TO = 96


def values_to_try(allowed: range, current: int | None) -> list[int]:
    """All of a short range, which is a menu; of a long one, which is a count, a spread."""
    if len(allowed) <= _TRY_ALL_UP_TO:
        return [value for value in allowed if value != current]
    near = current or 1
    spread = {near + step for step in (-2, -1, 1, 2)} | {near * k // 4 for k in (2, 3, 6, 8)}
    spread |= {base * 2**power for base in (1, 3) for power in range(8)}
    return sorted(value for value in spread if value in allowed and value != current)
