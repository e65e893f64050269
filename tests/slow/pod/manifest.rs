//! Reads `packaging/kubernetes/pod.yaml`, and words its containers as options of `docker run`.
//!
//! A field that is not known here fails the test, so the pod cannot ask for a privilege that the
//! tests do not give.

use std::path::Path;

use serde_json::Value;

use crate::site::text;

const MANIFEST: &str = include_str!("../../../packaging/kubernetes/pod.yaml");

/// The pod's `spec`. A test may change it before the pod starts.
#[derive(Clone)]
pub struct Manifest(Value);

impl Manifest {
    pub fn read() -> Self {
        let mut pod: Value = serde_saphyr::from_str(MANIFEST).expect("the manifest is YAML");
        let spec = pod["spec"].take();
        let grant_nothing =
            ["automountServiceAccountToken", "enableServiceLinks", "terminationGracePeriodSeconds"];
        let used = ["initContainers", "containers", "volumes"];
        assert_has_only(&spec, &[grant_nothing, used].concat());
        for volume in list(&spec["volumes"]) {
            assert_has_only(volume, &["name", "emptyDir", "secret"]);
        }
        Self(spec)
    }

    pub fn runner(&self) -> &Value {
        &self.0["initContainers"][0]
    }

    pub fn worker(&self) -> &Value {
        &self.0["containers"][0]
    }

    pub fn volume_names(&self) -> Vec<&str> {
        list(&self.0["volumes"]).iter().map(|volume| text(&volume["name"])).collect()
    }

    /// Returns a copy in which the runner has another value at this JSON pointer.
    pub fn with(&self, pointer: &str, value: impl Into<Value>) -> Self {
        let mut spec = self.0.clone();
        *spec["initContainers"][0].pointer_mut(pointer).expect(pointer) = value.into();
        Self(spec)
    }

    /// Returns a copy in which the runner's list at this JSON pointer lacks one item.
    pub fn without(&self, pointer: &str, item: &str) -> Self {
        let mut items = words(self.runner().pointer(pointer).expect(pointer));
        items.remove(items.iter().position(|found| *found == item).expect(item));
        self.with(pointer, items)
    }
}

/// The options for one container. Each volume is the directory of that name in `volumes`.
pub fn docker_options(container: &Value, volumes: &Path) -> Vec<String> {
    let used_by_the_caller = ["name", "image", "command", "args", "restartPolicy", "startupProbe"];
    let used_here = ["env", "resources", "securityContext", "volumeMounts"];
    let used_by_a_cluster = ["ports", "readinessProbe"];
    assert_has_only(container, &[&used_by_the_caller[..], &used_here, &used_by_a_cluster].concat());

    let mut options = security_options(&container["securityContext"]);
    for variable in list(&container["env"]) {
        options.push(format!("--env={}={}", text(&variable["name"]), text(&variable["value"])));
    }
    if let Some(limit) = container["resources"]["limits"]["memory"].as_str() {
        // Docker writes `4Gi` as `4GiB`. A pod gets no swap.
        options.extend([format!("--memory={limit}B"), format!("--memory-swap={limit}B")]);
    }
    for mount in list(&container["volumeMounts"]) {
        assert_has_only(mount, &["name", "mountPath", "readOnly"]);
        let source = volumes.join(text(&mount["name"]));
        let mode = if mount["readOnly"] == true { "ro" } else { "rw" };
        options.push(format!("--volume={}:{}:{mode}", source.display(), text(&mount["mountPath"])));
    }
    options
}

fn security_options(context: &Value) -> Vec<String> {
    let mut options = vec![format!("--user={}:{}", context["runAsUser"], context["runAsGroup"])];
    for (field, value) in context.as_object().expect("a security context") {
        match (field.as_str(), value["type"].as_str()) {
            ("runAsUser" | "runAsGroup" | "runAsNonRoot", _) => {}
            ("readOnlyRootFilesystem", _) => options.push(format!("--read-only={value}")),
            ("allowPrivilegeEscalation", _) => {
                options.push(format!("--security-opt=no-new-privileges={}", value == false));
            }
            ("capabilities", _) => {
                for verb in ["drop", "add"] {
                    let names = words(&value[verb]);
                    options.extend(names.iter().map(|name| format!("--cap-{verb}={name}")));
                }
            }
            ("seccompProfile" | "appArmorProfile", Some("RuntimeDefault")) => {}
            ("seccompProfile", Some("Unconfined")) => {
                options.push("--security-opt=seccomp=unconfined".into());
            }
            ("appArmorProfile", Some("Unconfined")) => {
                options.push("--security-opt=apparmor=unconfined".into());
            }
            _ => panic!("the tests do not know {field}: {value}"),
        }
    }
    options
}

/// The strings of a list. A field that is absent has none.
pub fn words(value: &Value) -> Vec<&str> {
    list(value).iter().map(text).collect()
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

#[track_caller]
fn assert_has_only(object: &Value, known: &[&str]) {
    for field in object.as_object().expect("an object").keys() {
        assert!(known.contains(&field.as_str()), "the tests do not know {field}");
    }
}
