"""What a run can ask of an endpoint: a folder for each check, behind `base.Check`."""
