"""`make test-gpu`: does the runner give right answers on this machine's GPU?"""
