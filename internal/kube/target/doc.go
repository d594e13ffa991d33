// Package target knows the Kubernetes objects that hold CA bundles. It is the
// layer that Guard, the rotator and the command share, and it does no I/O.
//
// The steps, in the order in which a provider takes them:
//
//  1. A [Spec] is a target as the user gave it.
//  2. [Spec.Parse] turns what was read into an [Object], which has a [Bundle] for
//     each caBundle field.
//  3. [Assess] finds the bundles that are this server's, and those that have a say.
//  4. [Assessments] give the conditions, the verdicts and what holds up readiness.
//     A [Gate] turns the last into a pod's first readiness.
//  5. [Merge] edits bundles, and a [Patch] is the write that stores the result.
package target
