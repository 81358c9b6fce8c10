# The admission policy learns the runner namespace from its paramRef, so that must move with the rest.
namespace:
  - kind: ValidatingAdmissionPolicyBinding
    path: spec/paramRef/namespace
