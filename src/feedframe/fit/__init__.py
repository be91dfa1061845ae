"""Preprocessing that is fitted on the training rows, and then applied unchanged to any frame.

>>> train = ff.from_arrays({"age": [20, 30, 40], "city": ["Oslo", "Lima", "Oslo"]})
>>> fitted = ff.fit.Fitted.fit(train, age=ff.fit.standardize("age"), city=ff.fit.vocabulary("city"))
>>> ff.from_arrays({"age": [30, 30], "city": ["Lima", "Pune"]}).assign(fitted).to_arrow().to_pydict()
{'age': [0.0, 0.0], 'city': [2, 0]}
"""

from feedframe.fit.fitted import Fitted
from feedframe.fit.steps import FillBy as FillBy
from feedframe.fit.steps import fill, quantile_bins, quantile_scale, standardize, vocabulary

__all__ = ["Fitted", "fill", "quantile_bins", "quantile_scale", "standardize", "vocabulary"]
