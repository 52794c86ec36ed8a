"""The DEEP-EST rule for one rack, a component and a reading at a time."""


def set_points(ticks, hot_fraction=0.2, min_coverage=0.5, bins=None, low=35.0, high=45.0):
    """A tick is the rack's size and, for each component, (fresh, readings, hot, critical)."""

    def bin_of(temperature):
        return min(int((temperature - low) / ((high - low) / bins)), bins - 1)

    target = sent = None
    for size, components in ticks:
        fresh = [(readings, hot) for is_fresh, readings, hot, _ in components if is_fresh]
        hot_count = size - len(fresh) + sum(all(r > hot for r in each) for each, hot in fresh)
        before = sent
        if any(r > critical for _, readings, _, critical in components for r in readings):
            target, sent, reason = low, low, "critical"
        elif len(fresh) / size < min_coverage:
            target, sent, reason = low, low, "coverage"
        elif target is None:
            target = sent = (low + high) / 2
            reason = "start"
        else:
            moved = max(low, min(high, target + (hot_fraction - hot_count / size) * (high - low)))
            if not bins:
                sent = moved
            elif bin_of(moved) != bin_of(target):
                sent = moved = low + (bin_of(moved) + 0.5) * (high - low) / bins
            target = moved
            reason = "lower" if sent < before else "raise" if sent > before else "hold"
        yield sent, reason
