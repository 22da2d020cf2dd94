"""The default search: floodlights that share what they learn.

This is Algorithm 2 with its loops exchanged. All lights search at one radius before any expands,
so small explanations claim their cells first, and the model's own answers steer the steps.
"""

from typing import NamedTuple

import numpy as np

from .drain import Find, drain, is_sharp, is_untouched
from .extract import without_fragments
from .grid import Region, mean_under_light, to_region
from .judge import Judge, Search, together


class Size(NamedTuple):
    share: float  # of the image that a light covers
    lights: int  # in the first wave
    waves: int  # at most. They go on while lights pass, or nearly do.


SIZES = (Size(0.025, 10, 8), Size(0.055, 6, 6), Size(0.12, 4, 4), Size(0.25, 3, 2))
LIGHTS_AFTER_A_FIND = 3
# By how many logits a light may fail and still be worth a step aside, or a widening.
WORTH_A_STEP = 1.7
WORTH_WIDENING = 1.0
# With few classes the blank itself may be that near. Then a light must have come half way from it,
# and steps that lead no higher are given up.
SHARE_OF_BLANKS_MISS, IDLE_WAVES = 0.5, 2
STEPS_AT_ONCE = 2
WIDENING = 1.25
# Beside the logits that nearby lights scored: the weights of the landscape and of free room.
LANDSCAPE_WEIGHT = 0.4
ROOM_WEIGHT = 1.5
# In radii: how far a light's score reaches, and how far new lights keep from old and from new.
REACH = 1.4
FROM_TRIED = 0.7
FROM_PLACED = 1.6
# Floods run one after another, so they decide the number of rounds. One whose drain leaves the
# slack clear, or untouched, has met sharp evidence and does not count.
FLOODS = 2
CLEAR_SLACK = 1.0
# By how many logits the rest of the image may fail, for its halves to be worth a try.
WORTH_HALVING = 2.0
STARTS_TRIED = 2
HEIGHTS = (0.03, 0.08, 0.2, 0.4, 0.6, 0.8)  # shares of the image


class Sweep:
    """The lights of one image. It adds disjoint, drained finds to `finds`."""

    def __init__(
        self, judge: Judge, landscape: np.ndarray, finds: list[Find], most: int, thorough: bool
    ) -> None:
        self.judge, self.grid = judge, judge.grid
        self.landscape = landscape.ravel() / (landscape.mean() or 1) + 0.05
        self.finds, self.most, self.thorough = finds, most, thorough
        self.slacks: dict[float, dict[int, float]] = {}  # by radius, then by centre
        self.team = [self.expand()]  # drains join as lights pass, and share their rounds

    def run(self) -> Search[None]:
        yield from together(self.team)
        floods = 0
        while floods < FLOODS and self.wants_more and (find := (yield from self.flood_the_rest())):
            self.finds.append(find)
            at_first = find.slack
            yield from drain(self.judge, find, self.thorough)
            if len(self.finds) > 1 and (yield from self.judge.is_luck(find.region)):
                self.finds.pop()
                return
            floods += find.slack < CLEAR_SLACK and not is_untouched(find.slack, at_first)

    @property
    def wants_more(self) -> bool:
        # Sharp evidence is cheap to find, and the first lights always look for what is new.
        is_soft = not all(is_sharp(self.judge, each) for each in self.finds)
        if self.judge.is_spent and is_soft and any(self.slacks.values()):
            return False
        regions = (find.region for find in self.finds)
        return len(self.finds) < self.most or len(without_fragments(self.grid, regions)) < self.most

    @property
    def free(self) -> Region:
        return self.grid.whole ^ sum([find.region for find in self.finds])

    def expand(self) -> Search[None]:
        for size in SIZES:
            radius = self.grid.radius(size.share)
            self.slacks.setdefault(radius, {})
            stepped: set[int] = set()
            widened: set[int] = set()
            centres = self.place(radius, size.lights)
            wider: list[int] = []
            highest: list[float] = []  # the best slack so far, after each wave
            for wave in range(size.waves):
                if (wave and self.judge.is_spent) or not (self.wants_more and (centres or wider)):
                    break
                before = len(self.finds)
                yield from self.shine(centres, wider, radius)
                wider = self.nearest_miss(radius, WORTH_WIDENING, widened)
                centres = self.step(radius, stepped)
                if len(self.finds) > before:
                    centres += self.place(radius, LIGHTS_AFTER_A_FIND)
                highest.append(max(self.slacks[radius].values(), default=0))
                is_idle = highest.count(highest[-1]) > IDLE_WAVES
                if is_idle and self.judge.rule.sure and not self.finds:
                    break

    def place(self, radius: float, count: int) -> list[int]:
        """The most promising free cells, apart from each other and from lights already tried."""
        taken = 0
        for centre in self.slacks[radius]:
            taken |= self.grid.disc(centre, FROM_TRIED * radius)
        centres = []
        for centre in self.by_promise(radius):
            if not taken >> centre & 1:
                centres.append(centre)
                if len(centres) == count:
                    break
                taken |= self.grid.disc(centre, FROM_PLACED * radius)
        return centres

    def by_promise(self, radius: float) -> list[int]:
        """The free cells with room for a light, best first."""
        free = self.grid.to_array([self.free])[0]
        maps = np.zeros((4, self.grid.size))
        maps[0], maps[1] = free, free * self.landscape
        for slacks in filter(None, self.slacks.values()):
            scores = [min(slack, 0) for slack in slacks.values()]
            usual = sum(scores) / len(scores)
            for centre, score in zip(slacks, scores, strict=True):
                maps[2, centre] += score - usual
                maps[3, centre] += 1
        maps = maps.reshape(4, *self.grid.shape)
        room, height = mean_under_light(maps[:2], radius) + 1e-9
        score, lights = mean_under_light(maps[2:], radius * REACH)
        # Far from any light, the score fades to the usual one.
        fading = 0.1 / self.grid.disc(self.grid.middle, radius).bit_count()
        promise = score / (lights + fading)
        promise += LANDSCAPE_WEIGHT * np.log(height) + ROOM_WEIGHT * np.log(room)
        order = np.argsort(-promise, kind="stable")
        return order[(free & (room > 0.5))[order]].tolist()

    def nearest_miss(self, radius: float, within: float, used: set[int]) -> list[int]:
        """The light, if any, that came nearest to passing of those not yet `used`. It now is."""
        slacks, free, rule = self.slacks[radius], self.free, self.judge.rule
        if rule.sure:
            blanks_miss = -rule.slack(self.judge.ledger.blank)
            within *= min(SHARE_OF_BLANKS_MISS * blanks_miss / WORTH_A_STEP, 1)
        misses = [
            centre
            for centre, slack in slacks.items()
            if -within < slack < 0 and free >> centre & 1 and centre not in used
        ]
        used.update(nearest := sorted(misses, key=slacks.__getitem__)[-1:])
        return nearest

    def step(self, radius: float, stepped: set[int]) -> list[int]:
        """The most promising neighbours of the nearest miss."""
        nearby = {
            centre
            for miss in self.nearest_miss(radius, WORTH_A_STEP, stepped)
            for centre in self.grid.neighbours(miss, round(radius / 3) or 1)
            if centre not in self.slacks[radius]
        }
        return [x for x in self.by_promise(radius) if x in nearby][:STEPS_AT_ONCE] if nearby else []

    def shine(self, centres: list[int], wider: list[int], radius: float) -> Search[None]:
        """Judge a light at each centre, and start to drain those that pass."""
        free = self.free
        lights = [self.light(centre, radius, free) for centre in centres]
        lights += [self.light(centre, WIDENING * radius, free) for centre in wider]
        slacks = yield from self.judge.ask(*lights)
        self.slacks[radius].update(zip(centres, slacks, strict=False))
        for slack, light in sorted(zip(slacks, lights, strict=True), reverse=True):
            if slack >= 0 and light & free == light and not (yield from self.judge.is_luck(light)):
                free ^= light
                self.finds.append(find := Find(light, slack))
                self.team.append(drain(self.judge, find, self.thorough))

    def light(self, centre: int, radius: float, free: Region) -> Region:
        """A disc, less earlier finds, kept in one piece and to one side of each."""
        disc = self.grid.disc(centre, radius)
        light = disc & free
        if light == disc:
            return light
        for find in self.finds:
            is_under = 2 * (find.region & disc).bit_count() > find.region.bit_count()
            if is_under and self.grid.wraps(light, find.region):
                halves = [light & side for side in self.grid.sides_of(find.region)]
                light = max(halves, key=lambda half: (half >> centre & 1, half.bit_count()))
        return max(self.grid.pieces(light), key=int.bit_count, default=0)

    def flood_the_rest(self) -> Search[Find | None]:
        """Light all that is left, which finds evidence too large or scattered for a disc."""
        rest, wants_second = self.free, len(self.finds) == 1
        (slack,) = yield from self.judge.ask(rest)
        if self.judge.ledger.whole.lead < 0 and slack < 0:
            return (yield from self.flood_the_heights())
        is_near = slack >= -WORTH_HALVING or (wants_second and is_sharp(self.judge, self.finds[0]))
        if slack < 0 and not (wants_second and is_near):
            return None
        # With few classes, finds are large and their drains take most of the passes.
        is_costly = self.judge.rule.sure and not self.thorough
        if slack >= 0 and is_costly and (find := (yield from self.known_part_of(rest))):
            return find
        directions = self.grid.directions if wants_second else self.grid.axes
        for piece in [piece for find in self.finds for piece in self.grid.pieces(find.region)]:
            if self.grid.wraps(rest, piece):
                halves = [rest & side for side in self.grid.sides_of(piece)[: 2 * len(directions)]]
                slack, rest = max(zip((yield from self.judge.ask(*halves)), halves, strict=True))
                if slack < 0:
                    return None
        return Find(rest, slack) if slack >= 0 else None

    def known_part_of(self, rest: Region) -> Search[Find | None]:
        """The smallest that has passed already, mostly in the ranking. It saves a drain's start."""
        grid, judge = self.grid, self.judge
        parts = [
            region
            for region in judge.ledger.own_readings()
            if rest != region == region & rest
            and judge.known_slack(region) >= 0
            and len(grid.pieces(region)) == 1
            and not any(grid.wraps(region, find.region) for find in self.finds)
        ]
        for region in sorted(parts, key=int.bit_count)[:STARTS_TRIED]:
            if not (yield from judge.is_luck(region)):
                return Find(region, judge.known_slack(region))
        return None

    def flood_the_heights(self) -> Search[Find | None]:
        """Where some of the image speaks against the target, leave out the landscape's lows."""
        levels = np.quantile(self.landscape, [1 - share for share in HEIGHTS])
        floods = [to_region(self.landscape >= level) & self.free for level in levels]
        middle = self.grid.disc(self.grid.middle, 0.5)
        floods += [side & self.free for side in self.grid.sides_of(middle)]
        slack, flood = max(zip((yield from self.judge.ask(*floods)), floods, strict=True))
        is_real = slack >= 0 and not (yield from self.judge.is_luck(flood))
        return Find(flood, slack) if is_real else None
