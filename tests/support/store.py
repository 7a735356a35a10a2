from mlflow import MlflowClient


def client(project, name="mlflow.db"):
    return MlflowClient(f"sqlite:///{project.path / name}")


def runs(project, name="mlflow.db", kind=None):
    store = client(project, name)
    experiments = [experiment.experiment_id for experiment in store.search_experiments()]
    return list(store.search_runs(experiments, f"tags.kind = '{kind}'" if kind else ""))
