"""What to say when the chains disagree."""

from __future__ import annotations

from priorwise.inference.posterior import Convergence
from priorwise.present.words import listing


def convergence_warning(check: Convergence | None) -> str | None:
    """A sentence on a sampler that did not converge, or None if all is well."""
    if check is None or check.converged:
        return None
    if check.separated:
        return (
            f"The sampler did not converge for {listing(check.separated)}: either a belief is "
            "wrong, or it is right and the groups differ far more, and the chains cannot move "
            "between these answers. Do not rely on these estimates. Give that spread a narrower "
            "prior or a known value, or fit with and without the belief."
        )
    where = f" for {listing(check.troubled)}" if check.troubled else ""
    return (
        f"The sampler did not converge{where}: R-hat reaches {check.r_hat:.3f}, and there are as "
        f"few as {check.effective_draws:.0f} effective draws. Do not rely on these estimates. Ask "
        "for more draws, or give those parameters priors that are more informative."
    )
