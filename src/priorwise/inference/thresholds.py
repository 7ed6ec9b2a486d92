"""Every threshold that picks a method, with its reason.

The sizes are where two methods give about the same effective draws per second. To measure one
again, time both sides under `plan.using`.
"""

from priorwise.model import limits

# The method: see `plan`.
FEW_LEVELS = 40  # of group terms in all, which cost less as columns than the Gibbs loop does
CURVE_LEVELS = 80  # the same beside curves, which that loop works out again at each turn
HEAVY_COLUMNS, NORMAL_COLUMNS = 80, 200  # shrunk ones; past these, columns³ for a move loses
POLE_COLUMNS = 32  # of a horseshoe beside groups, which do better in the Gibbs loop's dense core
MOST_COLUMNS = limits.MOST_COLUMNS  # of the dense sampler
MOST_MARGINAL_ROWS = 600  # each is a dense site, so more cost more than the Gibbs loop
# Correlated effects are marginalised beside so many columns, or while effects × columns² is small.
LEVEL_COLUMNS, LEVEL_WORK = 40, 2e6
MOST_OBLIQUITY = 10.0  # past it the sds and correlations as written lie on a narrow ridge
FALLBACK_COLUMNS, FALLBACK_ENTRIES = 400, 5e7  # that mode jumps can finish within the budget
EVEN_COLUMNS = 50  # at which an iteration with those jumps costs what one of the other chains does
PATIENCE = 6  # iterations a draw that the other chains get, at least, before those jumps
CHEAP_COLUMNS, LONG_PATIENCE = 120, 64  # the same with one mode, where the dense may not be better
MOST_CROSSED_LEVELS = 1000  # of terms that cut across series, and so must be columns
MOST_FREE_TERMS = 22  # four million models, which take as long to list as to sample
MOST_NESTED_TERMS = 62  # under a hierarchy, which may allow few: a model is the bits of an integer
MOST_STAND_IN_LEVELS = 300  # of the terms that stay exact in the model that tunes a penalty

# Threads. Work is in the units of `Update.cost`. None of these depends on the number of cores.
THREAD_WORK = 2e6  # of one task: starting its thread then costs a tenth as much
CALL_WORK = 2.5e5  # between returns to Python, whose lock the threads would otherwise queue for
PARALLEL_CLIMB_CELLS = 200_000  # rows × columns, from which a step to a mode is mostly not Python
PARALLEL_WORK = 2e8  # of one chain's draws, which repays setting up a second Gibbs sampler
MOST_SAMPLERS = 4  # of those; each holds its own copy of the rows
MOST_COPIED_CELLS = 3e7  # rows × columns, in all the further ones: about a gigabyte


def effects_work(rows: int, levels: int, normal: bool) -> float:
    """Of one update of a group term. Normal errors need no pass of the likelihood."""
    return 4 * rows + 60 * levels if normal else 70 * rows + 120 * levels


def column_work(rows: int, normal: bool) -> float:
    """Of one visit to a shrunk column."""
    return 100 + (0.3 if normal else 5) * rows


# The dense sampler's moves: see `mcmc.dense.choice` and `modes.sites`.
FEW_SITES = 16  # with no more beliefs, sweeping all of them costs no more than sweeping one
UNEVEN = 3.0  # a site's variance over its components'; beyond it HMC needs many short steps
REMOTE = 6.0  # sds, beyond which HMC seldom goes
NARROW = 5.0  # a spike this many times narrower than its site is one that HMC seldom enters
SLIVER = 1e-4  # of the posterior, which may be remote or narrow with no sweep to find it
WEIGHTY_MODE, LIGHT_MODE = -4.0, -10.0  # log masses whose sites count as uneven, and as remote
LEAST_OVERLAP = 0.3  # of a site's components in two modes, for a jump to leave them alone
MOST_HMC_STEPS = 10  # a collapsed iteration costs about as much
FUNNEL, VAGUE = (
    16.0,
    6.0,
)  # precisions of a log scale, with priors under it and without, that HMC needs
PLATEAU = 8.0  # nats that a scale must fall by REMOTE sds below its mode; a normal falls 18
MOST_FLAT_TAILS = 3  # coefficients that fall less, and so get a move. Each costs a pass
SHARP = 600.0  # the precision of a log scale (4%) that collapsed moves may take as known
SHARP_JOINT = 150.0  # the same for each of a covariance's many, whose errors partly cancel
MOST_SINGLY, JOINT_LEVELS = (
    2,
    40,
)  # past these hyperparameters or levels, they move by their gradient
STEADY = 40.0  # that of a correlation, which then no longer sets the coefficients' widths

# An unstructured covariance is non-centred: see `modes.noncentred`.
MISSING_INFORMATION = 0.8  # the share of a direction's, past which other chains creep along it
MOST_VISIT_COLUMNS = 1000  # visits × columns, whose square each of its gradients costs
CROSSABLE = 6.0  # nats: a mode beyond a deeper dip could be missed by the non-centred search

# Sets of outliers are searched in so few rows, and rows to a coefficient: see `modes.outlier_sets`.
SET_ROWS, SET_RATIO = 100, 4  # with more, no one row's leverage is likely to make a mode
# Modes that multiply: see `modes.local_modes`. A shift between two is seldom accepted if their log
# volumes differ by more, so those are expanded in every combination, while one jump each is cheap.
UNEVEN_MODES, MOST_COMBINATIONS = 1.0, 40

# Many rows as a coreset: see `coresets`.
CORESET_FROM = 30_000  # rows; fewer are sampled in the time that it takes to make one
FEWEST_CORESET, CORESET_PER_EQUATION = 3000, 8  # rows, for calibration to leave the weights mild
CORESET_GAIN, CORESET_SHARE = 5, 1 / 3  # all rows over its least size; its largest share
CORESET_BIAS = 0.5  # Monte Carlo errors: the most that its error may cost
MOST_RESAMPLED_ERROR = 0.1  # nats: an sd of that error at which resampling repeats 4% of the draws
SETTLED_MODE = 0.5  # sds in a typical parameter, between its mode and where it was calibrated
# Beliefs' scales over their values, where several pin a curve's shape: see `modes.ridges`. Above
# the first a plain climb follows their ridge, and at the second the chains need half a minute.
BROAD_RIDGE, THINNEST_RIDGE = 0.01, 1e-4

# Delayed acceptance.
FEWEST_ROWS, ROWS_PER_COLUMN = 1000, 40  # for a pass over them to outweigh the Python around it
MOST_POLYNOMIAL_COLUMNS = 500  # which one call of a kernel can hold
CUBIC_SHARE = 0.4  # a cubic takes columns²/2 passes; columns² may be this share of the draws
PROBE, MOST_ERROR = 3.0, 1.0  # at so many sds along any parameter, the polynomial's error in nats
POLYNOMIAL_BIAS = 0.5  # Monte Carlo errors: the most that leaving out the second stage may cost
TAIL_ERROR = 12.0  # the polynomial's error at the farthest draws, over the sd that is allowed
LOOK_UP_COST = 0.2  # of a pass by columns. If look-ups cost less, several beat one second stage
LEAST_ACCEPTED = 0.75  # below it, steps that were taken ahead are mostly wasted

# The shrinkage sampler's moves of several columns.
WHOLE_BLOCK = 24  # columns, which are few enough for all to be members of every block move
CLOSE_COLUMNS = 0.7  # a correlation at which single steps stall: it calls for swaps and block moves

# The shrinkage sampler's collapsed update, by the single steps that cross the posterior.
CROWDED, LOOSE = 10, 6  # for a typical column and for sigma; about its cost in sweeps
STUCK = 100  # for the worst column, times that cost: swaps and block moves do a part of its work
MOST_FACTORED = 500  # columns, whose precision then takes milliseconds to factor
FEWEST_ACCEPTED = 0.1  # of the proposals from that factor, for them to repay their cost
UPDATE_WORK = 8  # an update's cost, over that of the sweeps between two
LIGHT_TAIL_SWEEPS = 0.1  # of the iterations between updates by rows; walks move such λ for less
DRAWN_WEIGHTS = 8  # rows to a column; with more, heavy-tailed errors are close to their expansion

# The posterior without a belief, by importance sampling in place of a refit.
FEWEST_EFFECTIVE = 0.6  # of the draws, for the weights to be trusted
ENTANGLED = 0.6  # a correlation with a contested site, which might change sides without the belief
STRONGEST_PULL = 2.5  # sds, beyond which the belief may have decided the fate of others
QUADRATIC_ERROR = 0.05  # nats, within which the likelihood's expansion stands in for its rows

# cluster=: see `clusters`. tests/clusters/test_coverage.py measures what these give.
MOST_CLUSTERED_COLUMNS = 2500  # the corrections cost their cube, here about a minute
MOST_UNPENALISED = 0.5  # coefficients to a row, past which residuals are those of the penalised fit
VANISHING = 0.01  # of a direction's information, left as the maximum is reached: it is separated
MOST_JACKKNIFED_LEVERAGE = 0.5  # past it, one step overstates what leaving a cluster out would do
LEVELLING = 0.6  # of a normal law's fall at two standard errors. A plateau 3.6 of them away has it
MANY_CLUSTERS = 200  # behind an estimate, for a rough count of them to give its t quantile to 0.5%
DECORRELATION = 4.0  # times keys / df. Chance correlations then narrow no interval by over 4%
VAGUE_DEFAULT = 10.0  # standard errors. A wider default moves its key by about a tenth of one

# Closed forms and model averaging.
MANY_QUANTITIES = 200  # whose quantiles repay the search for a short Gauss rule
MOST_DIRECT_MODELS = 2048  # whose Bayes factors cost less by quadrature than a table of them does
MOST_FITTED_MODELS = 2**16  # binomial or Poisson ones, which take as long to fit as to sample
FEWEST_WEIGHTED_DRAWS = 4000  # effective ones; the model sampler gives about as many
LARGEST_WEIGHTED_ERROR = 0.004  # of an inclusion probability; the model sampler is about as exact
SCREENING_ERROR = 1.5  # nats: an expansion that errs by more would turn away good jumps
