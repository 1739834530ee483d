# %%
import numpy as np
import pandas as pd

rng = np.random.default_rng(0)
# %%
sales = pd.DataFrame(
    {
        "day": pd.Timestamp("2026-01-01") + pd.to_timedelta(rng.integers(0, 365, 5000), "D"),
        "region": rng.choice(["north", "south", "east", "west"], 5000),
        "units": rng.poisson(4, 5000),
        "price": rng.uniform(2, 40, 5000).round(2),
    }
)
# %%
sales.head()
# %%
sales.shape
# %%
sales.dtypes
# %%
sales.describe()
# %%
sales["revenue"] = sales.units * sales.price
# %%
sales.revenue.sum()
# %%
sales.region.value_counts()
# %%
sales.groupby("region").revenue.agg(["sum", "mean", "max"])
# %%
sales["month"] = sales.day.dt.month
# %%
monthly = sales.pivot_table("revenue", "month", "region", aggfunc="sum")
# %%
monthly.round()
# %%
monthly.idxmax()
# %%
monthly.pct_change().tail(3)
# %%
sales.nlargest(5, "revenue")
# %%
sales.query("units == 0").shape
# %%
(monthly.div(monthly.sum(axis=1), axis=0) * 100).round(1)
# %%
import matplotlib.pyplot as plt

monthly.plot(title="Revenue by month")
plt.show()
# %%
monthly.to_csv("monthly.csv")
# %%
sales.columns
# %%
sales.day.min(), sales.day.max()
# %%
sales.day.dt.day_name().value_counts()
# %%
sales.groupby(sales.day.dt.quarter).units.sum()
# %%
north = sales[sales.region == "north"]
# %%
north.revenue.median()
# %%
north.sort_values("day").head()
# %%
sales.units.value_counts().sort_index()
# %%
sales[["units", "price", "revenue"]].corr()
# %%
np.average(sales.price, weights=sales.units)
# %%
(sales.revenue.sort_values(ascending=False).cumsum() < 0.8 * sales.revenue.sum()).mean()
# %%
monthly.sum(axis=1).idxmin()
# %%
monthly.cumsum().iloc[-1]
# %%
monthly.rank(axis=1).mean()
# %%
monthly.std() / monthly.mean()
# %%
sales.sample(3, random_state=0)
# %%
sales.groupby("region").price.quantile([0.25, 0.75]).unstack()
