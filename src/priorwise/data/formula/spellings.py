"""What to write in place of the spellings of R, lme4, brms, mgcv, patsy and Bambi."""

from __future__ import annotations

import re

from priorwise.data.formula.expressions import QUOTED

_TRIALS = "put the successes alone left of ~, and name the column of totals with trials="
_REFERENCE = "choose a reference level as in C(g, contr.treatment('b'))"
_SMOOTH = "a smooth takes one column, as in s(x, k=10)"

# Each is a pattern that no valid formula has. `@` is a call's start, and `…` some of its arguments.
_CURES = {
    r"\|\s*(resp_)?trials\(|@(cbind|p|prop|proportion)\(|^\s*\w+\s*/\s*\w+\s*~": _TRIALS,
    r"^\s*\w+\s*\+\s*\w+\s*~": f"fit one response at a time; for successes and failures, {_TRIALS}",
    r"\|\s*(resp_)?weights\(|@weights\(": "name the column with freq_weights= or var_weights=",
    r"\|\s*(resp_)?se\(": "give 1 / se**2 as var_weights=, with sigma=1",
    r"\|\s*(resp_)?rate\(|@exposure\(": "add offset(log(exposure)) to the predictors",
    r"^\s*\w+\s*\[": "name the response alone, and its label with event=",
    r"@(cens|censored)\(": "write Surv(time, event) or Interval(low, high) left of ~",
    r"@(trunc|truncated)\(": "only late entry is fitted, as Surv(start, stop, event)",
    r"@frailty(\.\w+)?\(": "write (1 | g) for a frailty",
    r"@tt\(": "split each row's time, as Surv(start, stop, event), and interact with the period",
    r"@cluster\(": "name the column with cluster=, or write (1 | g)",
    r"@(mvbind|bf)\(": "give one response, then ~, then the predictors",
    r"@(relevel|T)\(|@C\(…,\s*(ref|reference|base)\s*=|@C\([\w. ]+,\s*['\"\d]": _REFERENCE,
    r"@S\(": "write C(g, contr.sum) for contrasts that sum to zero",
    r"@(as\.)?(factor|ordered|character|Categorical)\(|\.astype\(": "write C(x) for a factor",
    r"@as\.(numeric|integer|double)\(": "write I(1 * x) for a column as numbers",
    r"@(B|binary)\(": "write I(g == 'b') for one level against the rest",
    r"@interaction\(": "write a:b for an interaction",
    r"@(splines::)?(ns|rcs)\(": "write cr(x, df=4) for a natural spline",
    r"@s\(…bs\s*=\s*['\"]re": "write (1 | g) for an effect of each group",
    r"@s\(…bs\s*=\s*['\"]c[cp]": "write cc(x, df=4) for a cyclic spline",
    r"@s\(…by\s*=": "write cr(x, df=4):g for a curve in each level",
    r"@(te|ti|t2)\(|@s\([\w. ]+,\s*[A-Za-z][\w. ]*[,)]": "a surface is cr(x, df=4):cr(z, df=4)",
    r"@s\(…(bs|fx|m|sp|df)\s*=|@(gp|hsgp|lo|pspline)\(": _SMOOTH,
    r"Boundary\.knots\s*=": "give lower_bound= and upper_bound=",
    r"@(ar1|AR1?|arma|corAR1|corCAR1)\(": "write ar(week), or ar(week | store) for many series",
    r"@(us|un|unstr|corSymm)\(": "write unstructured(visit | id)",
    r"@(cs|cosy|corCompSymm)\(": "write (1 | id) for errors that are all alike within an id",
    r"@mo\(": "write C(x, contr.diff) for steps between levels, and limit them with bounds=",
    r"@(gr|mm|Error|re)\(|\([01][^()|]{0,200}\|\s*\w+\s*\|": "group terms are (1 | g) or (x | g)",
    r"@(ifelse|if_else)\(": "write where(condition, a, b)",
    r"@pm(in|ax)\(": "write minimum(a, b) or maximum(a, b)",
    r"@[pq]logis\(|@inv_logit\(": "write logit(p), or expit(x) for its inverse",
    r"@sd\(": "write std(x)",
    r"@(ln|math\.log)\(|@log\([\w. ]+,": "write log(x), log2(x) or log10(x)",
    r"@(cut|lag|diff|rank)\(": "compute it as a column of the data",
    r"@I\(…%in%": "write g in ['a', 'b']",
    r"%%|%/%|&&|!(?!=)": "inside a call, write % for %%, // for %/%, & for && and ~ for !",
    r"\w(\$|::)\w|\w(?<!\bin)\[['\"]": "write a name without its table or package",
}

# Names that other tools know, for when the data have no such column.
RESERVED = {
    "Intercept": "The intercept is implied: write `y ~ x` for `y ~ 0 + Intercept + x`.",
    "TRUE": "Write True.",
    "FALSE": "Write False.",
    "pi": "Write np.pi.",
}


def cure_for(text: str) -> str | None:
    """For a formula that could not be read: what to write, if it uses another tool's spelling."""
    plain = re.sub(QUOTED, lambda quoted: re.sub(r"[^\w'\"]", "_", quoted[0]), text)
    for pattern, cure in _CURES.items():
        pattern = pattern.replace("@", r"(?<![\w.])").replace("…", r"[^()]{0,200}?")
        if found := re.search(pattern, plain):
            shown = text[found.start() : found.end() + 30].partition(")")
            return f"Cannot use `{shown[0].strip()}{shown[1]}` in a formula: {cure}."
    return None
