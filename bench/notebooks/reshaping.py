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
# %%
costs.index.names
# %%
costs.index.get_level_values("quarter")
# %%
costs.loc[(2025, "Q3"), "rent"]
# %%
costs.loc[pd.IndexSlice[:, ["Q1", "Q4"]], :]
# %%
costs.droplevel("year").head(3)
# %%
costs.unstack(0).columns
# %%
costs.rent.unstack()
# %%
costs.diff().head(3)
# %%
costs.sub(costs.iloc[0])
# %%
costs.div(costs.sum(axis=1), axis=0).round(2)
# %%
costs.idxmax(axis=1)
# %%
long.set_index(["kind", "year"]).sort_index().head()
# %%
long.pivot(index=["year", "quarter"], columns="kind", values="value")
# %%
long.groupby("kind").value.apply(list)
# %%
costs.add_prefix("cost_").columns
# %%
costs.to_numpy().sum()
