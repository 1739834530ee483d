# %%
import numpy as np
import pandas as pd

rng = np.random.default_rng(0)
# %%
from sklearn.datasets import load_wine
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import confusion_matrix
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler

# %%
features, labels = load_wine(return_X_y=True, as_frame=True)
# %%
features.head()
# %%
labels.value_counts()
# %%
features.isna().any().any()
# %%
features.corrwith(labels).sort_values()
# %%
train, test, train_labels, test_labels = train_test_split(features, labels, random_state=0)
# %%
scaler = StandardScaler().fit(train)
# %%
model = LogisticRegression().fit(scaler.transform(train), train_labels)
# %%
predicted = model.predict(scaler.transform(test))
# %%
(predicted == test_labels).mean()
# %%
confusion_matrix(test_labels, predicted)
# %%
pd.DataFrame(model.coef_, columns=features.columns).T.round(2)
# %%
features.shape
# %%
features.describe().T.head()
# %%
train.shape, test.shape
# %%
scaler.mean_.round(1)
# %%
model.predict_proba(scaler.transform(test))[:3].round(2)
# %%
model.get_params()["C"]
# %%
from sklearn.decomposition import PCA

# %%
components = PCA(2).fit(scaler.transform(train))
# %%
components.explained_variance_ratio_
# %%
projected = components.transform(scaler.transform(test))
# %%
pd.DataFrame(projected).groupby(test_labels.to_numpy()).mean()
# %%
from sklearn.tree import DecisionTreeClassifier

# %%
tree = DecisionTreeClassifier(max_depth=3, random_state=0).fit(train, train_labels)
# %%
tree.score(test, test_labels)
# %%
pd.Series(tree.feature_importances_, features.columns).nlargest(3)
# %%
test[predicted != test_labels]
