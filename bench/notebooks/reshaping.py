# %%
import numpy as np
import pandas as pd

rng = np.random.default_rng(0)
# %%
index = pd.MultiIndex.from_product(
    [[2025, 2026], ["Q1", "Q2", "Q3", "Q4"]], names=["year", "quarter"]
)
# %%
costs = pd.DataFrame(rng.integers(10, 99, (8, 3)), index, ["rent", "wages", "power"])
# %%
costs
# %%
costs.loc[2026]
# %%
costs.xs("Q2", level="quarter")
# %%
costs.unstack()
# %%
costs.stack().head()
# %%
costs.swaplevel().sort_index()
# %%
long = costs.reset_index().melt(["year", "quarter"], var_name="kind")
# %%
long.head()
# %%
long.pivot_table("value", "kind", "year", margins=True)
# %%
costs.groupby(level="year").sum()
# %%
costs.T
# %%
costs.cumsum().tail(2)
# %%
costs.apply(lambda column: column.max() - column.min())
# %%
costs.eval("total = rent + wages + power").head()
# %%
costs.where(costs > 50)
# %%
costs.rank().corr()
