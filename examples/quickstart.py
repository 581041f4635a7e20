"""Train on a real table with early stopping, score held-out rows, and save the model."""

from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split

import gpuboost

X, y = load_breast_cancer(return_X_y=True, as_frame=True)
diagnosis = y.map({0: "malignant", 1: "benign"})
X_train, X_test, y_train, y_test = train_test_split(X, diagnosis, random_state=0)

model = gpuboost.GPUBoostClassifier(n_estimators=500, max_depth=3, early_stopping_rounds=10)
model.fit(X_train, y_train)
print(f"best round {model.best_iteration}, test accuracy {model.score(X_test, y_test):.3f}")

for share, name in sorted(zip(model.feature_importances_, X.columns, strict=True))[:-4:-1]:
    print(f"{share:6.1%}  {name}")

model.save_model("cancer.json")
