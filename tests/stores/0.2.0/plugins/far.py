import eduwatch


class Far(eduwatch.OutlierDetector):
    name = "far"

    def fit(self, data):
        return eduwatch.Outliers(score=-data.numeric["mark"], flagged=data.numeric["mark"] < 15)


@eduwatch.hookimpl
def register_algorithms():
    return [Far]
