"""With few classes, a find that is far less sure than its image's best is often luck."""

from .drain import Find
from .judge import Judge
from .rounds import Search
from .rule import NEARLY_AS_SURE

# A weak find that is this near the best once it has grown by a cell held part of something real.
SURE_WHEN_GROWN = 0.9


def mend_or_drop_weak(judge: Judge, finds: list[Find]) -> Search[None]:
    def sureness(find: Find) -> float:
        return judge.ledger.readings[find.region & judge.live].probability

    best = max(map(sureness, finds), default=0)
    weak = [find for find in finds if sureness(find) < NEARLY_AS_SURE * best]
    finds[:] = [find for find in finds if find not in weak]
    taken = sum(find.region for find in finds)
    regions = [judge.grid.grow(find.region) & ~taken for find in weak]
    for grown in map(Find, regions, (yield from judge.ask(*regions))):
        is_sure = grown.slack >= 0 and sureness(grown) >= SURE_WHEN_GROWN * best
        if is_sure and not grown.region & taken and not (yield from judge.is_luck(grown.region)):
            taken |= grown.region
            finds.append(grown)
