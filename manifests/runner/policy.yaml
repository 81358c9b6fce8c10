apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: talos-etcd-backup
  labels:
    app.kubernetes.io/name: talos-etcd-backup
spec:
  failurePolicy: Fail
  # The runner's ServiceAccount: only its namespace is read.
  paramKind:
    apiVersion: v1
    kind: ServiceAccount
  matchConstraints:
    resourceRules:
      - apiGroups: [ichor.maesh.dev]
        apiVersions: ["*"]
        resources: [talosetcdbackups]
        operations: [CREATE, UPDATE]
  # A finalizer or a label must be changeable even once the runner is gone.
  matchConditions:
    - name: spec-is-new
      expression: oldObject == null || object.?spec != oldObject.?spec
  variables:
    # All that decides which Secrets are used, where snapshots go and who can open them: now, and before.
    - name: guarded
      expression: >-
        [object, oldObject == null ? object : oldObject].map(backup, [
          dyn(backup.spec.clusterRef),
          dyn(backup.spec.destination.s3.credentialsSecretRef),
          dyn(backup.spec.destination.s3.endpoint),
          dyn(backup.spec.destination.s3.bucket),
          dyn(backup.spec.destination.s3.prefix),
          dyn(backup.spec.destination.s3.?region.orValue('')),
          dyn(backup.spec.destination.s3.?insecure.orValue(false)),
          dyn(backup.spec.destination.s3.?addressing.orValue('')),
          dyn(backup.spec.?talosconfigSecretRef.name.orValue('')),
          dyn(backup.spec.?heartbeatSecretRef.name.orValue('')),
          dyn(backup.spec.?encryption.recipients.orValue([]))
        ])
    # The schedule with numbers for names. The CRD has checked its grammar.
    - name: schedule
      expression: >-
        string(object.spec.?schedule.orValue('')).lowerAscii().replace('+', '').replace('?', '*')
        .replace('jan', '1').replace('feb', '2').replace('mar', '3').replace('apr', '4')
        .replace('may', '5').replace('jun', '6').replace('jul', '7').replace('aug', '8')
        .replace('sep', '9').replace('oct', '10').replace('nov', '11').replace('dec', '12')
        .replace('sun', '0').replace('mon', '1').replace('tue', '2').replace('wed', '3')
        .replace('thu', '4').replace('fri', '5').replace('sat', '6')
    - name: fields
      expression: >-
        variables.schedule.findAll(r'\S+').map(field, field.split(',').filter(term, term != ''))
    # Each month term as [first, last, step].
    - name: months
      expression: >-
        variables.fields[3].map(term, term.replace('*', '1-12')).map(term, [
          int(term.find('[0-9]+')),
          term.contains('-') ? -int(term.find('-[0-9]+')) : term.contains('/') ? 12 : int(term),
          term.contains('/') ? int(term.split('/')[1]) : 1
        ])
    - name: firstDate
      expression: >-
        variables.fields[2].map(term, term.startsWith('*') ? 1 : int(term.find('[0-9]+'))).min()
  validations:
    # Asked about the backup's own namespace, this would let in any tenant with a wildcard Role.
    - expression: >-
        (oldObject != null && variables.guarded[0] == variables.guarded[1]) ||
        authorizer.group('ichor.maesh.dev').resource('talosetcdbackups').subresource('secret-references')
        .namespace(params.metadata.namespace).check('update').allowed()
      messageExpression: >-
        'creating a backup, or changing its destination, Secrets or keys, needs the verb update on ' +
        'talosetcdbackups/secret-references in the namespace ' + params.metadata.namespace
      reason: Forbidden
    - expression: >-
        variables.schedule.findAll('[0-9]+-[0-9]+').all(range, int(range.split('-')[0]) <= int(range.split('-')[1]))
      message: "spec.schedule: a range runs backwards"
    # A named weekday fires whatever the date. Otherwise some month must reach the first date.
    - expression: >-
        variables.fields.size() != 5 || !variables.fields[4].exists(term, term.matches(r'^\*(/0*1)?$')) ||
        [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12].exists(month,
          variables.firstDate <= (month == 2 ? 29 : month in [4, 6, 9, 11] ? 30 : 31) &&
          variables.months.exists(term, term[0] <= month && month <= term[1] && (month - term[0]) % term[2] == 0))
      message: "spec.schedule: it never fires"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: talos-etcd-backup
  labels:
    app.kubernetes.io/name: talos-etcd-backup
spec:
  policyName: talos-etcd-backup
  validationActions: [Deny]
  paramRef:
    # By label, because kustomize would not carry a name prefix here.
    selector:
      matchLabels:
        ichor.maesh.dev/runner: "true"
    namespace: etcd-backup
    parameterNotFoundAction: Deny
