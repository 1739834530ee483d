# %%
import numpy as np
import pandas as pd

rng = np.random.default_rng(0)
# %%
index = pd.date_range("2024-01-01", periods=8760, freq="h")
# %%
load = pd.Series(50 + 10 * np.sin(np.arange(8760) * np.pi / 12) + rng.normal(0, 3, 8760), index)
# %%
load.head()
# %%
load.index.freq
# %%
load["2024-03-01"].max()
# %%
daily = load.resample("D").mean()
# %%
daily.tail()
# %%
daily.rolling(7).mean().tail()
# %%
daily.diff().abs().idxmax()
# %%
load.groupby(load.index.hour).mean().round(1)
# %%
load.tz_localize("UTC").tz_convert("Europe/Oslo").head(2)
# %%
daily.shift(7).corr(daily)
# %%
load.resample("ME").agg(["min", "max"])
# %%
import matplotlib.pyplot as plt

daily.plot()
daily.rolling(30, center=True).mean().plot()
plt.show()
# %%
load.ewm(span=24).mean().iloc[-1]
# %%
daily.to_period("W").index[:3]
# %%
load.index[-1] - load.index[0]
# %%
load.between_time("08:00", "10:00").head()
# %%
load["2024-06"].describe()
# %%
daily.index.day_name()[:3]
# %%
daily[daily.index.dayofweek >= 5].mean()
# %%
daily.asfreq("W").head()
# %%
daily.resample("12h").interpolate().head()
# %%
daily.pct_change().std()
# %%
daily.expanding().max().tail(2)
# %%
load.autocorr(24)
# %%
load.nlargest(3)
# %%
pd.to_datetime("4 July 2024") + pd.offsets.BDay(3)
# %%
pd.timedelta_range(0, periods=4, freq="90min")
# %%
pd.period_range("2024-01", periods=3, freq="M")
# %%
daily.index.strftime("%d %b")[:3]
# %%
load.groupby([load.index.quarter, load.index.hour < 12]).mean().unstack()
# %%
daily.to_frame("load").reset_index().tail()
