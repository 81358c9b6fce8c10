# The admission policy learns the runner namespace from its paramRef, so that must move and be renamed with the rest.
namespace:
  - kind: ValidatingAdmissionPolicyBinding
    path: spec/paramRef/namespace
nameReference:
  - kind: ServiceAccount
    version: v1
    fieldSpecs:
      - kind: ValidatingAdmissionPolicyBinding
        path: spec/paramRef
