# The daemon on every node, and the RuntimeClass whose pods it gates. docs/kubernetes.md has the steps.
apiVersion: v1
kind: Namespace
metadata:
  name: namegate
  labels: {pod-security.kubernetes.io/enforce: privileged}
---
apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata: {name: namegate}
handler: namegate
---
apiVersion: v1
kind: ConfigMap
metadata: {name: network, namespace: namegate}
data:
  10-namegate.conflist: |
    {
      "cniVersion": "1.0.0",
      "name": "namegate",
      "plugins": [{
        "type": "namegate-cni",
        "capabilities": {"io.kubernetes.cri.pod-annotations": true},
        "tenants": {}
      }]
    }
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: namegate, namespace: namegate}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: namegate}
  template:
    metadata:
      labels: {app.kubernetes.io/name: namegate}
    spec:
      hostNetwork: true  # flows leave from the node
      dnsPolicy: Default  # and names are asked of the node's resolver
      priorityClassName: system-node-critical
      automountServiceAccountToken: false
      containers:
        - name: daemon
          image: localhost/namegate:0.1.0
          command: [namegate, serve, --log, /dev/stdout]
          args: []  # host options and tenants
          securityContext: {privileged: true}
          readinessProbe:
            exec: {command: [namegate, list]}
          volumeMounts:
            # Gates are mounts in here. They reach the node, and so outlive this container.
            - {name: run, mountPath: /run/namegate, mountPropagation: Bidirectional}
            - {name: netns, mountPath: /var/run/netns, mountPropagation: HostToContainer}
        - name: installer
          image: localhost/namegate:0.1.0
          command: [install-cni]
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: policies, mountPath: /source/policies}
            - {name: network, mountPath: /source/net.d}
            - {name: plugins, mountPath: /node/opt/cni/bin}
            - {name: settings, mountPath: /node/etc/namegate}
      volumes:
        - {name: policies, configMap: {name: policies, optional: true}}
        - {name: network, configMap: {name: network}}
        - {name: run, hostPath: {path: /run/namegate, type: DirectoryOrCreate}}
        - {name: netns, hostPath: {path: /var/run/netns, type: DirectoryOrCreate}}
        - {name: plugins, hostPath: {path: /opt/cni/bin, type: DirectoryOrCreate}}
        - {name: settings, hostPath: {path: /etc/namegate, type: DirectoryOrCreate}}
---
# In a namespace labelled namegate/enforce=true, a pod cannot choose to go round its gate.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: namegate}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
  validations:
    - expression: has(object.spec.runtimeClassName) && object.spec.runtimeClassName == 'namegate'
      message: "pods here must be gated; set runtimeClassName: namegate"
    - expression: "!has(object.spec.hostNetwork) || !object.spec.hostNetwork"
      message: pods here must be gated; remove hostNetwork
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: namegate}
spec:
  policyName: namegate
  validationActions: [Deny]
  matchResources:
    namespaceSelector:
      matchLabels: {namegate/enforce: "true"}
