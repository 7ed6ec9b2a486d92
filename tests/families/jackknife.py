"""The delete-one jackknife of a maximum-likelihood estimate, from the rows' log densities alone."""

import numpy as np
from scipy import optimize

from priorwise.model.predictors import linear_predictor

STEP = 1e-3  # of a posterior sd


def log_densities(fit):
    """A function from standardised parameters (points, all) to (points, rows); and their sds."""
    model, posterior = fit.result.model, fit.result.posterior
    rows, scale, width = model.rows, posterior.hyperparameters[..., 0].ravel(), len(model.names)
    draws, learned = np.concatenate(posterior.coefficients), model.hyperparameters[0].learned
    draws = np.c_[draws, np.log(scale)] if learned else draws
    root = np.linalg.cholesky(np.cov(draws.T))

    def densities(points):
        values = draws.mean(axis=0) + points @ root.T
        scales = np.exp(values[:, width]) if learned else np.full(len(values), scale[0])
        eta = linear_predictor(model, rows, values[:, :width])
        return model.family.log_likelihood(eta, rows.response, rows.size, scales)

    return densities, root


def jackknife(fit, name):
    """The sd, and Satterthwaite's degrees of freedom from each row's share of the information.

    Each refit is by Newton's method with numerical derivatives, until its gradient vanishes.
    """
    densities, root = log_densities(fit)
    steps = STEP * np.eye(len(root))
    top = optimize.minimize(lambda point: -densities(point[None]).sum(), 0 * root[0]).x

    def slopes(points):  # (points, rows, parameters)
        sides = [densities(points + step) - densities(points - step) for step in steps]
        return np.stack(sides, axis=-1) / (2 * STEP)

    bends = np.moveaxis(slopes(top + 30 * steps) - slopes(top - 30 * steps), 0, 1) / (60 * STEP)
    count, inverses = len(bends), np.linalg.inv(bends.sum(axis=0) - bends)
    weights = root[fit.result.model.names.index(name)]
    along = np.linalg.solve(bends.sum(axis=0), weights)
    df = (shares := bends @ along @ along).sum() ** 2 / (shares @ shares)
    points, moving = np.tile(top, (count, 1)), np.arange(count)
    for _ in range(50):
        each = slopes(points[moving])
        gradient = each.sum(axis=1) - each[np.arange(len(moving)), moving]
        points[moving] -= np.einsum("ijk,ik->ij", inverses[moving], gradient)
        if not len(moving := moving[~(np.abs(gradient).max(axis=1) < STEP)]):
            return np.std(points @ weights) * np.sqrt(count - 1), df
    raise AssertionError(f"{len(moving)} refits did not converge")
