apiVersion: v1
kind: Pod
metadata:
  name: example
  annotations: {namegate/policy: python}
spec:
  runtimeClassName: namegate
  restartPolicy: Never
  automountServiceAccountToken: false
  # The cluster's DNS settings work too, but each name in their search list is asked first, and logged as a miss.
  dnsPolicy: None
  dnsConfig: {nameservers: [192.0.0.1]}
  containers:
    - name: job
      image: python:3
      command: [pip, download, requests]
