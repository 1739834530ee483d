# %%
import numpy as np
import pandas as pd

rng = np.random.default_rng(0)
# %%
shops = pd.DataFrame({"shop": range(50), "town": rng.choice(list("ABCDE"), 50)})
# %%
orders = pd.DataFrame({"shop": rng.integers(0, 60, 2000), "total": rng.gamma(2, 30, 2000)})
# %%
shops.head(3)
# %%
orders.head(3)
# %%
orders.merge(shops).shape
# %%
joined = orders.merge(shops, how="left", indicator=True)
# %%
joined._merge.value_counts()
# %%
joined[joined.town.isna()].shop.unique()
# %%
by_town = joined.groupby("town").total.sum()
# %%
by_town.sort_values(ascending=False)
# %%
shops.set_index("shop").join(orders.groupby("shop").size().rename("orders")).head()
# %%
pd.concat([orders.head(2), orders.tail(2)])
# %%
pd.concat([by_town, by_town.rank()], axis=1, keys=["total", "rank"])
# %%
joined["size"] = pd.cut(joined.total, [0, 30, 100, np.inf], labels=["S", "M", "L"])
# %%
pd.crosstab(joined.town, joined["size"])
# %%
joined.groupby("town").total.transform("mean").head()
# %%
joined.total.quantile([0.1, 0.5, 0.9])
# %%
orders.shop.nunique()
# %%
orders.shop.isin(shops.shop).mean()
# %%
shops.merge(orders, how="outer").shape
# %%
targets = pd.Series([9000, 12000, 15000], index=list("ABF"))
# %%
by_town - targets
# %%
by_town.sub(targets, fill_value=0)
# %%
by_town.index.intersection(targets.index)
# %%
by_town.reindex(list("EDCF"))
# %%
targets.combine_first(by_town)
# %%
orders.shop.map(shops.set_index("shop").town).head()
# %%
joined.groupby("town").filter(lambda town: len(town) > 300).shape
# %%
joined.groupby("town").agg(orders=("total", "size"), largest=("total", "max"))
# %%
joined.loc[joined.groupby("town").total.idxmax()]
# %%
orders.sort_values("total").drop_duplicates("shop", keep="last").head()
# %%
pd.concat({"first": orders.head(2), "last": orders.tail(2)})
# %%
joined.drop(columns="_merge").tail()
