fuseserve_add_test(ops_plan_test
                   SOURCES attention_plan_test.cc convolution_plan_test.cc norm_plan_test.cc
                           skinny_plan_test.cc softmax_plan_test.cc split_plan_test.cc
                   LIBRARIES fuseserve_plans)
fuseserve_add_test(ops_test SOURCES internal_ops_test.cc ops_test.cc
                   LIBRARIES fuseserve_ops fuseserve::torch)
