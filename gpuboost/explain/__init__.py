"""SHAP values, importance, dumps and plots."""
